//! Reads times as people type them.

use std::time::Duration;

/// A bare number is seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().map(Duration::from_secs);
    seconds
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|_| "give a time such as 90s, 10m or 2h".to_owned())
}

#[cfg(test)]
mod tests {
    use pvclone_api::parse_rate;

    use super::*;

    #[test]
    fn rates_are_read_as_people_type_them() {
        for (text, rate) in [
            ("10Gi", 10 << 30),
            ("10GiB", 10 << 30),
            ("10 gib/s", 10 << 30),
            ("500M", 500_000_000),
            ("500mB", 500_000_000),
            ("1.5g", 1_500_000_000),
            (".5Ki", 0),
            ("1gbit", 125_000_000),
            ("8Mibit/s", 1 << 20),
            ("4096", 4096),
            ("1e9", 1_000_000_000),
        ] {
            assert_eq!(parse_rate(text).unwrap_or(0), rate, "{text}");
        }
        assert_eq!(parse_rate("0"), Ok(0));
        for wrong in
            ["", "M", "-5M", "1,5M", "1.2.3M", "5i", "1e99", "100Mbps", "99999999P", "1bit"]
        {
            assert!(parse_rate(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn any_text_gives_a_usable_rate_or_an_error() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        let parts =
            ["0", "9", "99999999999999", ".", "k", "G", "i", "b", "bit", " ", "é", "/s", "+"];
        for _ in 0..50_000 {
            let text: String =
                (0..random.usize(..7)).map(|_| parts[random.usize(..parts.len())]).collect();
            parse_duration(&text).ok();
            if let Ok(rate) = parse_rate(&text) {
                assert!(rate == 0 || rate >= 1000, "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }

    #[test]
    fn a_bare_time_is_in_seconds() {
        assert_eq!(parse_duration("90"), parse_duration("1m 30s"));
        assert!(parse_duration("soon").is_err());
    }
}
