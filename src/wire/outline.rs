//! The outline of a source as it is sent. Like a job, it can be neither reordered nor added to.

use serde::{Deserialize, Serialize};

use super::{
    Revision,
    frame::MAX_MESSAGE_BYTES,
    job::{WireItem, decode_list, encode},
};
use crate::{
    error::{Result, failure},
    volume::outline::Outlined,
};

#[derive(Serialize, Deserialize)]
struct WireOutlined {
    item: WireItem,
    needed_bytes: u64,
    allocated_bytes: u64,
    shared_bytes: u64,
    content_hash: Option<[u8; 32]>,
    xattrs_hash: u64,
}

/// Takes at most as many items as a job does. None at all end the outline.
pub(crate) fn encode_outline(items: &[Outlined]) -> Result<Vec<u8>> {
    let as_sent = |outlined: &Outlined| WireOutlined {
        item: WireItem::new(&outlined.item, Revision::OURS),
        needed_bytes: outlined.needed_bytes,
        allocated_bytes: outlined.allocated_bytes,
        shared_bytes: outlined.shared_bytes,
        content_hash: outlined.content_hash,
        xattrs_hash: outlined.xattrs_hash,
    };
    let list = encode(&items.iter().map(as_sent).collect::<Vec<_>>())?;
    // Nothing is written until the outline has passed, and on a long link TCP starts slowly.
    zstd::bulk::compress(&list, 1)
        .map_err(|cause| failure!(Protocol, "cannot encode a message: {cause}"))
}

pub(crate) fn decode_outline(message: &[u8]) -> Result<Vec<Outlined>> {
    let checked = |sent: WireOutlined| {
        Ok(Outlined {
            item: sent.item.checked()?,
            needed_bytes: sent.needed_bytes,
            allocated_bytes: sent.allocated_bytes,
            shared_bytes: sent.shared_bytes,
            content_hash: sent.content_hash,
            xattrs_hash: sent.xattrs_hash,
        })
    };
    let list = zstd::bulk::decompress(message, MAX_MESSAGE_BYTES).map_err(|cause| {
        failure!(Protocol, "the peer sent a malformed outline ({cause}); upgrade it")
    })?;
    decode_list(&list)?.0.into_iter().map(checked).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        testing::mutations,
        volume::{job::Item, piece::Piece, tree::TreePath},
    };

    #[test]
    fn every_accepted_part_fits_its_file_and_its_tree() {
        let path = TreePath::new("a/b").unwrap();
        let part = Item::Part { path, size: 3 << 20, piece: Piece::at(1 << 20, 3 << 20) };
        let valid = vec![Outlined { needed_bytes: 7, ..Outlined::new(part) }; 2];
        let bytes = encode_outline(&valid).unwrap();
        assert_eq!(decode_outline(&bytes).unwrap(), valid);
        let list = zstd::bulk::decompress(&bytes, 1000).unwrap();
        let packed = mutations(&list).map(|list| zstd::bulk::compress(&list, 1).unwrap());
        for outlined in
            packed.chain(mutations(&bytes)).flat_map(|bytes| decode_outline(&bytes)).flatten()
        {
            assert!(TreePath::new(outlined.item.path().as_bytes()).is_some());
            if let Item::Part { size, piece, .. } = outlined.item {
                assert!(piece.range().end <= size);
            }
        }
    }
}
