//! Reads rates and times as people type them.

use std::time::Duration;

use pvclone_api::parse_quantity;

const RATE_HELP: &str = "give a rate such as 500M, 1.5Gi or 100Mbit; K, M and G are decimal, \
                         Ki, Mi and Gi binary, and it is in bytes unless it ends in bit";
/// Below this, TLS and keepalives would be most of the traffic.
const MIN_RATE: u64 = 1000;

/// Bytes a second, or 0 for no limit.
pub(crate) fn parse_rate(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    if text.ends_with("bps") {
        return Err(format!("bps can mean bits or bytes; {RATE_HELP}"));
    }
    let text = text.strip_suffix("/s").unwrap_or(&text);
    let rate = match text.strip_suffix("bit").or_else(|| text.strip_suffix("bits")) {
        Some(bits) => parse_quantity(bits).map(|bits| bits.div_ceil(8)),
        None => parse_quantity(text.strip_suffix('b').unwrap_or(text)),
    };
    match rate.ok_or(RATE_HELP)? {
        1..MIN_RATE => Err(format!("that is under {MIN_RATE} bytes a second; {RATE_HELP}")),
        rate => Ok(rate),
    }
}

/// A bare number is seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().map(Duration::from_secs);
    seconds
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|_| "give a time such as 90s, 10m or 2h".to_owned())
}

#[cfg(test)]
mod tests {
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
                assert!(rate == 0 || rate >= MIN_RATE, "{text}");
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
