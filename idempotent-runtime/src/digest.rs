//! SHA-256 over framed parts, so that no two sequences of parts hash the same bytes.

use sha2::{Digest as _, Sha256};

pub(crate) type Digest = [u8; 32];

/// What a hashed part is. The values belong to the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    Namespace = b'N',
    GlobalScope = b'G',
    UserScope = b'U',
    ScopePart = b'S',
    ClientKey = b'K',
    DerivedKeyPart = b'D',
    LockPart = b'L',
    StorageKey = b'H',
    Fingerprint = b'I',
    Round = b'R',
    Salt = b'Y',
    Realm = b'W',
    Label = b'A',
    Series = b's',
    Page = b'p',
    Method = b'M',
    Path = b'P',
    Query = b'Q',
    Encoding = b'E',
    MediaType = b'T',
    Charset = b'C',
    Bytes = b'B',
    Json = b'J',
    Form = b'F',
    Multipart = b'X',
    Value = b'V',
    Also = b'O',
    #[cfg(feature = "encryption")]
    Secret = b'Z',
    Name = b'n',
    Content = b'c',
}

/// Writes a part: its kind, its length, its bytes.
pub(crate) fn frame(kind: Kind, bytes: &[u8], mut write: impl FnMut(&[u8])) {
    // One byte for most lengths keeps a short key within one SHA-256 block.
    match u8::try_from(bytes.len()) {
        Ok(short) if short < u8::MAX => write(&[kind as u8, short]),
        _ => {
            write(&[kind as u8, u8::MAX]);
            write(&(bytes.len() as u64).to_be_bytes());
        }
    }
    write(bytes);
}

#[derive(Default)]
pub(crate) struct Hasher(Sha256);

impl Hasher {
    pub(crate) fn part(&mut self, kind: Kind, bytes: impl AsRef<[u8]>) -> &mut Self {
        frame(kind, bytes.as_ref(), |bytes| self.0.update(bytes));
        self
    }

    pub(crate) fn parts(&mut self, kind: Kind, parts: &[impl AsRef<str>]) -> &mut Self {
        parts.iter().fold(self, |hasher, part| hasher.part(kind, part.as_ref()))
    }

    pub(crate) fn finish(&mut self) -> Digest {
        self.0.finalize_reset().into()
    }
}
