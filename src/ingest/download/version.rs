//! Which version of an object a response holds, and whether a later one continues it.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::Failure;
use super::location::Location;

/// Dates, and the ETags that nginx and others make from them, count whole seconds. A file that is
/// younger than this can change again and keep both.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// What a 200 response says about the object.
#[derive(Clone)]
pub(super) struct Version {
    pub(super) length: Option<u64>,
    /// A validator means something only where it was issued. The query is left out, because a
    /// signed one differs each time.
    place: String,
    /// A hash, since a query may be secret.
    resource: blake3::Hash,
    etag: Option<HeaderValue>,
    /// A header that is sure to change when the bytes do, and its value.
    validator: Option<(HeaderName, HeaderValue)>,
}

/// A request for the rest of a known version, or for a part of it.
pub(super) struct Resume {
    place: String,
    offset: u64,
    /// None for all the rest.
    end: Option<u64>,
    length: u64,
    validator: (HeaderName, HeaderValue),
}

impl Version {
    pub(super) fn new(location: &Location, map: &HeaderMap, length: Option<u64>) -> Self {
        let etag = map.get(header::ETAG).map(detach);
        let age = date(map, header::DATE)
            .zip(date(map, header::LAST_MODIFIED))
            .map(|(now, modified)| now.duration_since(modified).unwrap_or_default());
        let name = match (&etag, age) {
            (_, Some(age)) if age < SETTLED_AFTER => None,
            (Some(etag), _) if etag.is_empty() || etag.as_bytes().starts_with(b"W/") => None,
            (Some(_), _) => Some(header::ETAG),
            (None, Some(_)) => Some(header::LAST_MODIFIED),
            (None, None) => None,
        };
        Self {
            length,
            place: location.without_query().to_owned(),
            resource: blake3::hash(location.resource().as_bytes()),
            etag,
            validator: name.and_then(|name| map.get(&name).map(|value| (name, detach(value)))),
        }
    }

    /// The length, if the answers to ranges could be tied to this version.
    pub(super) fn ranged_length(&self) -> Option<u64> {
        self.length.filter(|&length| length > 0 && self.validator.is_some())
    }

    /// How to ask for the bytes from `offset` on.
    pub(super) fn resume(&self, offset: u64) -> Option<Resume> {
        let rest = self.part(offset..self.length?).filter(|_| offset > 0)?;
        Some(Resume { end: None, ..rest })
    }

    /// How to ask for a range that lies within the object.
    pub(super) fn part(&self, range: Range<u64>) -> Option<Resume> {
        Some(Resume {
            place: self.place.clone(),
            offset: range.start,
            end: Some(range.end),
            length: self.length.filter(|&length| !range.is_empty() && range.end <= length)?,
            validator: self.validator.clone()?,
        })
    }

    /// A hash of the URL, the length and the validator.
    pub(super) fn identity(&self) -> [u8; 32] {
        let described = format!("{} {:?} {:?}", self.resource, self.length, self.validator);
        blake3::hash(described.as_bytes()).into()
    }

    /// Fails if `later` is plainly another version. Passing does not prove that it is the same.
    pub(super) fn rule_out_change(&self, later: &Self) -> Result<(), Failure> {
        fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_some() && b.is_some() && a != b
        }
        if differ(&self.length, &later.length) {
            return Err(Failure::Changed("length"));
        }
        if self.place == later.place && differ(&self.etag, &later.etag) {
            return Err(Failure::Changed("ETag"));
        }
        Ok(())
    }
}

impl Resume {
    pub(super) fn applies_to(&self, location: &Location) -> bool {
        self.place == location.without_query()
    }

    pub(super) fn ask(&self, map: &mut HeaderMap) {
        let last = self.end.map_or(String::new(), |end| (end - 1).to_string());
        if let Ok(range) = HeaderValue::try_from(format!("bytes={}-{last}", self.offset)) {
            map.insert(header::RANGE, range);
            map.insert(header::IF_RANGE, self.validator.1.clone());
        }
    }

    /// The offset at which a 206 response ends, or `None` if it does not prove that it continues
    /// this version. `If-Range` alone is no proof, because S3 and many others ignore it.
    pub(super) fn accept(&self, map: &HeaderMap) -> Result<Option<u64>, Failure> {
        let (name, expected) = &self.validator;
        match map.get(name) {
            Some(value) if value == expected => {}
            Some(_) if name == header::ETAG => return Err(Failure::Changed("ETag")),
            Some(_) => return Err(Failure::Changed("modification time")),
            None => return Ok(None),
        }
        let text = map.get(header::CONTENT_RANGE).map(HeaderValue::to_str);
        match text.and_then(Result::ok).and_then(parse_content_range) {
            Some((_, _, length)) if length != self.length => Err(Failure::Changed("length")),
            Some((start, end, _)) if start == self.offset => Ok(Some(end)),
            _ => Ok(None),
        }
    }
}

/// `bytes FIRST-LAST/LENGTH` as its start, its end (one past `LAST`) and the object's length.
pub(super) fn parse_content_range(text: &str) -> Option<(u64, u64, u64)> {
    let number = |digits: &str| digits.parse::<u64>().ok().filter(|_| !digits.starts_with('+'));
    let (unit, rest) = text.split_once(' ')?;
    let (range, length) = rest.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let first = number(first)?;
    let last = number(last)?;
    let length = number(length)?;
    (unit.eq_ignore_ascii_case("bytes") && first <= last && last < length)
        .then(|| (first, last + 1, length))
}

fn date(map: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(map.get(name)?.to_str().ok()?).ok()
}

/// A copy that does not keep the connection's read buffer alive.
fn detach(value: &HeaderValue) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone())
}
