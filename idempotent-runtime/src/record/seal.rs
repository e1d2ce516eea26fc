//! Sealing a record's fields with AES-256-GCM-SIV, bound to its storage key. That mode stays safe
//! when a nonce repeats, as it can after a virtual machine is cloned.

#[cfg(feature = "encryption")]
use std::sync::Arc;

#[cfg(feature = "encryption")]
use aes_gcm_siv::{AeadInOut, Aes256GcmSiv, KeyInit};
use bytes::Bytes;

use super::{SEALED, Salt, Unreadable, VERSION, v2};
use crate::digest::{Digest, Hasher, Kind};
use crate::key::StorageKey;

/// Version, kind and sealing byte, and then the name of the secret.
const HEAD: usize = 3 + 4;
const NONCE: usize = 12;
const TAG: usize = 16;

/// The first seals, and any opens. With none, records are written in the clear.
#[derive(Clone, Default)]
pub(crate) struct Secrets(#[cfg(feature = "encryption")] Option<Arc<[Secret]>>);

/// The pieces of a sealed record.
#[cfg_attr(not(feature = "encryption"), expect(dead_code))]
struct Sealed<'a> {
    head: &'a [u8; HEAD],
    nonce: &'a [u8; NONCE],
    fields: &'a [u8],
    tag: &'a [u8; TAG],
}

#[cfg_attr(not(feature = "encryption"), expect(unused_variables))]
impl Secrets {
    #[cfg(feature = "encryption")]
    pub(crate) fn new(secrets: impl IntoIterator<Item = [u8; 32]>) -> Option<Self> {
        let secrets: Arc<[Secret]> = secrets.into_iter().map(Secret::new).collect();
        (!secrets.is_empty()).then_some(Self(Some(secrets)))
    }

    /// An encoded record as the store gets it. Markers say nothing, and stay as they are.
    pub(crate) fn seal(&self, key: StorageKey, record: Bytes) -> Bytes {
        #[cfg(feature = "encryption")]
        if let (Some([secret, ..]), [VERSION, kind, _, fields @ ..]) = (self.0.as_deref(), &record[..]) {
            return secret.seal(key, *kind, fields);
        }
        record
    }

    /// For the provider keys of new payments. With the default realm and no secret, there is none.
    pub(crate) fn salt(&self, realm: &str) -> Option<Salt> {
        let of_secret = self.first().map(|(_, for_salts)| for_salts);
        let digest =
            Hasher::default().part(Kind::Realm, realm).part(Kind::Salt, of_secret.unwrap_or_default()).finish();
        digest.first_chunk().copied().filter(|_| of_secret.is_some() || !realm.is_empty())
    }

    /// The name of the secret that seals, and its share in salts.
    fn first(&self) -> Option<([u8; 4], Digest)> {
        #[cfg(feature = "encryption")]
        if let Some([secret, ..]) = self.0.as_deref() {
            return Some((secret.name, secret.for_salts));
        }
        None
    }

    /// Whether the record is sealed under the first secret, or is in the clear and there is none.
    pub(crate) fn would_seal_as(&self, stored: &[u8]) -> bool {
        let name = if let [v2::VERSION | VERSION, _, SEALED, rest @ ..] = stored { rest.first_chunk() } else { None };
        name.copied() == self.first().map(|(name, _)| name)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn are_given(&self) -> bool {
        self.0.is_some()
    }

    /// What the store holds, as [`Record::decode`](super::Record::decode) takes it.
    pub(crate) fn open(&self, key: StorageKey, stored: &Bytes) -> Result<Bytes, Unreadable> {
        if !matches!(stored[..], [v2::VERSION | VERSION, _, SEALED, ..]) {
            return Ok(stored.clone());
        }
        let sealed = Sealed::split(stored).ok_or(Unreadable::Damaged)?;
        #[cfg(feature = "encryption")]
        if let Some(secret) = self.0.as_deref().into_iter().flatten().find(|secret| sealed.head.ends_with(&secret.name))
        {
            return secret.open(key, &sealed).ok_or(Unreadable::Damaged);
        }
        Err(Unreadable::SecretMissing)
    }
}

impl<'a> Sealed<'a> {
    fn split(stored: &'a [u8]) -> Option<Self> {
        let (head, rest) = stored.split_first_chunk()?;
        let (nonce, rest) = rest.split_first_chunk()?;
        let (fields, tag) = rest.split_last_chunk()?;
        Some(Self { head, nonce, fields, tag })
    }
}

#[cfg(feature = "encryption")]
struct Secret {
    /// Tells a missing secret from a damaged record.
    name: [u8; 4],
    for_salts: Digest,
    cipher: Aes256GcmSiv,
}

#[cfg(feature = "encryption")]
impl Secret {
    fn new(secret: [u8; 32]) -> Self {
        let [a, b, c, d, ..] = Hasher::default().part(Kind::Secret, secret).finish();
        let for_salts = Hasher::default().part(Kind::Salt, secret).finish();
        Self { name: [a, b, c, d], for_salts, cipher: Aes256GcmSiv::new(&secret.into()) }
    }

    fn seal(&self, key: StorageKey, kind: u8, fields: &[u8]) -> Bytes {
        let [a, b, c, d] = self.name;
        let (head, [_, _, _, _, nonce @ ..]) = ([VERSION, kind, SEALED, a, b, c, d], super::Token::random().0);
        let mut sealed = [&head, &nonce[..], fields, &[0; TAG]].concat();
        let (text, room_for_tag) = sealed[HEAD + NONCE..].split_at_mut(fields.len());
        match self.cipher.encrypt_inout_detached(&nonce.into(), &context(key, &head), text.into()) {
            Ok(tag) => room_for_tag.copy_from_slice(&tag),
            // Only past 64 GiB. The record is then unreadable, and not in the clear.
            Err(_) => text.fill(0),
        }
        sealed.into()
    }

    fn open(&self, key: StorageKey, &Sealed { head, nonce, fields, tag }: &Sealed<'_>) -> Option<Bytes> {
        let mut record = [&[head[0], head[1], super::UNSEALED], fields].concat();
        let text = (&mut record[3..]).into();
        self.cipher.decrypt_inout_detached(nonce.into(), &context(key, head), text, tag.into()).ok()?;
        Some(record.into())
    }
}

/// What a seal covers beside the fields.
#[cfg(feature = "encryption")]
fn context(key: StorageKey, head: &[u8; HEAD]) -> [u8; HEAD + 32] {
    let mut context = [0; HEAD + 32];
    context[..HEAD].copy_from_slice(head);
    context[HEAD..].copy_from_slice(key.as_bytes());
    context
}
