//! The text in which LVM keeps a volume group's metadata.
//!
//! ```text
//! name { key = 1  other = "text"  list = ["text", 1]  # A comment.
//! }
//! ```

use super::super::doubt::{Checked, doubt, ensure};

const MAX_DEPTH: usize = 8;
const MAX_VALUES: usize = 65_536;
const MAX_NAME_BYTES: usize = 128;

pub(super) enum Value<'a> {
    /// A number, as it is written.
    Word(&'a str),
    /// With its escapes as they are.
    Text(&'a [u8]),
    List(Vec<Value<'a>>),
    Section(Section<'a>),
}

/// Its names are unique, and hold only letters, digits and `+_.-`.
pub(super) struct Section<'a>(Vec<(&'a str, Value<'a>)>);

struct Parser<'a> {
    rest: &'a [u8],
    values: usize,
}

impl<'a> Section<'a> {
    pub fn parse(text: &'a [u8]) -> Checked<Self> {
        let mut parser = Parser { rest: text, values: 0 };
        let section = parser.section(0)?;
        if parser.rest.is_empty() { Ok(section) } else { malformed() }
    }

    pub fn get(&self, name: &str) -> Option<&Value<'a>> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn number(&self, name: &str) -> Checked<u64> {
        self.get(name).map_or_else(malformed, Value::number)
    }

    pub fn text(&self, name: &str) -> Checked<&'a [u8]> {
        match self.get(name) {
            Some(Value::Text(text)) => Ok(text),
            _ => malformed(),
        }
    }

    /// Whether `status` or `flags` has this word.
    pub fn has_flag(&self, flag: &str) -> bool {
        let lists = ["status", "flags"].into_iter().filter_map(|name| self.get(name));
        lists.flat_map(Value::texts).any(|text| text == flag.as_bytes())
    }

    /// Every text among its values and their lists that may name a volume.
    pub fn texts(&self) -> impl Iterator<Item = &'a [u8]> {
        self.0
            .iter()
            .filter(|(key, _)| !["type", "tags"].contains(key))
            .flat_map(|(_, value)| value.texts())
    }

    pub fn sections(&self) -> impl Iterator<Item = (&'a str, &Self)> {
        self.0.iter().filter_map(|(name, value)| match value {
            Value::Section(section) => Some((*name, section)),
            _ => None,
        })
    }

    /// The sections within the one of this name, if there is one.
    pub fn sections_of(&self, name: &str) -> impl Iterator<Item = (&'a str, &Self)> {
        self.sections().filter(move |(key, _)| *key == name).flat_map(|(_, inner)| inner.sections())
    }
}

impl<'a> Value<'a> {
    pub fn number(&self) -> Checked<u64> {
        match self {
            Self::Word(word) => word.parse().or_else(|_| malformed()),
            _ => malformed(),
        }
    }

    fn texts(&self) -> impl Iterator<Item = &'a [u8]> {
        let values =
            if let Self::List(values) = self { values } else { std::slice::from_ref(self) };
        values
            .iter()
            .filter_map(|value| if let Self::Text(text) = value { Some(*text) } else { None })
    }
}

impl<'a> Parser<'a> {
    /// Reads up to a closing brace, or the end.
    fn section(&mut self, depth: usize) -> Checked<Section<'a>> {
        let mut entries = Vec::new();
        while !matches!(self.peek(), None | Some(b'}')) {
            let name = self.word()?;
            let value = match self.take() {
                Some(b'=') if self.peek() == Some(b'[') => self.list()?,
                Some(b'=') => self.scalar()?,
                Some(b'{') if depth < MAX_DEPTH => {
                    let section = self.section(depth + 1)?;
                    if self.take() == Some(b'}') { Value::Section(section) } else { malformed()? }
                }
                _ => malformed()?,
            };
            entries.push((name, value));
        }
        let mut names: Vec<&str> = entries.iter().map(|(name, _)| *name).collect();
        names.sort_unstable();
        if names.is_sorted_by(|a, b| a < b) { Ok(Section(entries)) } else { malformed() }
    }

    fn list(&mut self) -> Checked<Value<'a>> {
        self.take();
        let mut values = Vec::new();
        while self.peek() != Some(b']') {
            values.push(self.scalar()?);
            if self.peek() == Some(b',') {
                self.take();
            }
        }
        self.take();
        Ok(Value::List(values))
    }

    fn scalar(&mut self) -> Checked<Value<'a>> {
        if self.peek() != Some(b'"') {
            return self.word().map(Value::Word);
        }
        let mut end = 1;
        loop {
            match self.rest.get(end) {
                Some(b'"') => return Ok(Value::Text(&self.token(end + 1)?[1..end])),
                Some(b'\\') => end += 2,
                Some(_) => end += 1,
                None => return malformed(),
            }
        }
    }

    fn word(&mut self) -> Checked<&'a str> {
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+_.-".contains(byte);
        let length = self.rest.iter().take_while(is_part).count();
        let word = str::from_utf8(self.token(length)?).ok();
        word.filter(|_| (1..=MAX_NAME_BYTES).contains(&length)).map_or_else(malformed, Ok)
    }

    fn token(&mut self, length: usize) -> Checked<&'a [u8]> {
        self.values += 1;
        ensure!(self.values <= MAX_VALUES, "the volume group's metadata has too many entries");
        let token;
        (token, self.rest) = self.rest.split_at(length);
        Ok(token)
    }

    fn take(&mut self) -> Option<u8> {
        let next = self.peek()?;
        self.rest = &self.rest[1..];
        Some(next)
    }

    /// The next byte that is neither a space nor in a comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            let skipped = match *self.rest.first()? {
                b'#' => self.rest.iter().take_while(|&&byte| byte != b'\n').count(),
                0 | b' ' | b'\t' | b'\r' | b'\n' => 1,
                next => return Some(next),
            };
            self.rest = &self.rest[skipped..];
        }
    }
}

pub(super) fn malformed<T>() -> Checked<T> {
    doubt("the volume group's metadata is malformed; run `pvck`")
}
