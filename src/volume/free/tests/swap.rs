//! Swap areas.

use super::*;

pub fn swap_area(page: u64, pages: u64) -> Vec<u8> {
    let mut bytes = vec![0; index(page * pages)];
    bytes.put_le(1024, 4, 1);
    bytes.put_le(1028, 4, pages - 1);
    bytes.put(page - 10, b"SWAPSPACE2");
    bytes
}

#[test]
fn all_but_the_header_is_free_unless_it_holds_a_hibernation_image() {
    for page in [4096, 16_384, 65_536] {
        let mut bytes = swap_area(page, 10);
        bytes.extend([1; 8192]);
        assert_free(&survey_of(&bytes), std::slice::from_ref(&(page..10 * page)));
        bytes.put_be(1024, 8, 1 << 32 | 4);
        assert_free(&survey_of(&bytes), std::slice::from_ref(&(page..5 * page)));
        for (at, mark) in [
            (page - 10, &b"S1SUSPEND\0"[..]),
            (page - 10, b"ULSUSPEND\0"),
            (0, b"\xed\xc3\x02\xe9\x98\x56\xe5\x0c"),
        ] {
            let mut hibernated = bytes.clone();
            hibernated.put(at, mark);
            assert_declined(&survey_of(&hibernated), "hibernation");
        }
    }
}

#[test]
fn a_hibernation_image_keeps_the_other_swap_areas_whole() {
    let mut areas = [swap_area(4096, 10), swap_area(4096, 10)];
    assert_eq!(survey_of(&table::gpt_disk(&areas, 512).0).free.len(), 2);
    areas[1].put(4086, b"S1SUSPEND\0");
    assert_declined(&survey_of(&table::gpt_disk(&areas, 512).0), "hibernation");
}

#[test]
fn no_header_frees_itself() {
    for_seeds(300, |rng| {
        let mut bytes = swap_area(4096, 10);
        mangle(&mut bytes, &[1024..1040, 4080..4096], rng);
        assert!(survey_of(&bytes).free.iter().all(|range| range.start >= 4096));
    });
}
