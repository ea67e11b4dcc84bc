//! Reads amounts as people and Kubernetes write them.

const RATE_HELP: &str = "give a rate such as 500M, 1.5Gi or 100Mbit; K, M and G are decimal, \
                         Ki, Mi and Gi binary, and it is in bytes unless it ends in bit";
/// Below this, TLS and keepalives would be most of the traffic.
const MIN_RATE: u64 = 1000;

/// Reads `10Gi`, `500M`, `1.5g` or `1e9`, rounded up. K, M and G are decimal and Ki, Mi and Gi
/// binary, in either case.
pub fn parse_quantity(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let prefix = &text[number.len()..];
    let (base, letter) = prefix
        .strip_suffix('i')
        .filter(|letter| !letter.is_empty())
        .map_or((1000_u128, prefix), |letter| (1024, letter));
    let (power, _) =
        (0..).zip(["", "k", "m", "g", "t", "p", "e"]).find(|(_, known)| *known == letter)?;
    let (number, exponent) = number.trim_end().split_once('e').unwrap_or((number.trim_end(), "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    let scale = base.pow(power).checked_mul(10_u128.checked_pow(exponent.parse().ok()?)?)?;
    let scaled =
        digits.parse::<u128>().ok().filter(|_| !digits.starts_with('+'))?.checked_mul(scale)?;
    scaled.div_ceil(10_u128.checked_pow(fraction.len().try_into().ok()?)?).try_into().ok()
}

/// Reads a size from Kubernetes, which writes one with a fraction of a byte in thousandths.
pub fn parse_claim_size(text: &str) -> Option<u64> {
    match text.strip_suffix('m') {
        Some(thousandths) => Some(parse_quantity(thousandths)?.div_ceil(1000)),
        None => parse_quantity(text),
    }
}

/// Reads a rate as bytes a second, or 0 for no limit.
pub fn parse_rate(text: &str) -> Result<u64, String> {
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
