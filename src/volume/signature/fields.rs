//! Reads the fields of on-disk structures without panicking.

/// Integers come back as `u64`, so a sum of narrow fields, or a product of two, cannot overflow.
/// A field past the end of the buffer is empty or zero; decoders size their buffers first.
pub(crate) trait Fields {
    fn field(&self, at: usize, len: usize) -> &[u8];

    fn tail(&self, at: usize) -> &[u8];

    fn holds(&self, at: usize, expected: &[u8]) -> bool {
        self.field(at, expected.len()) == expected
    }

    fn array<const N: usize>(&self, at: usize) -> [u8; N] {
        self.field(at, N).try_into().unwrap_or([0; N])
    }

    fn byte(&self, at: usize) -> u64 {
        u8::from_le_bytes(self.array(at)).into()
    }

    fn le16(&self, at: usize) -> u64 {
        u16::from_le_bytes(self.array(at)).into()
    }

    fn le32(&self, at: usize) -> u64 {
        u32::from_le_bytes(self.array(at)).into()
    }

    fn le64(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.array(at))
    }

    fn be16(&self, at: usize) -> u64 {
        u16::from_be_bytes(self.array(at)).into()
    }

    fn be32(&self, at: usize) -> u64 {
        u32::from_be_bytes(self.array(at)).into()
    }

    fn be64(&self, at: usize) -> u64 {
        u64::from_be_bytes(self.array(at))
    }
}

impl Fields for [u8] {
    fn field(&self, at: usize, len: usize) -> &[u8] {
        self.tail(at).get(..len).unwrap_or_default()
    }

    fn tail(&self, at: usize) -> &[u8] {
        self.get(at..).unwrap_or_default()
    }
}

/// Converts a length or position that is already bounded.
pub(crate) fn index(value: u64) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}

/// Narrows a value that came from a 32-bit field or is bounded by one.
pub(in crate::volume) fn narrow(value: u64) -> u32 {
    u32::try_from(value).unwrap_or(u32::MAX)
}
