//! From the command line to a store.

use std::path::Path;
use std::sync::Arc;

use sqlx::PgPool;
use tokio::time::Instant;

use super::arguments::StoreArguments;
use super::{Result, read};
use crate::store::redis::fitness::Fitness;
use crate::store::redis::server::Server;
use crate::store::{DEADLINE, until};
use crate::{Builder, Idempotency, PostgresStore, RedisStore};

/// What the doctor examines.
pub(super) enum Backend {
    Redis { primaries: Vec<(Arc<Server>, Fitness)>, allow_data_loss: bool },
    Postgres(PgPool),
}

pub(super) async fn connect(store: StoreArguments) -> Result<(Idempotency, Backend)> {
    let secrets = secrets(store.secrets_file.as_deref())?;
    let (builder, backend) = open(store).await?;
    Ok((if secrets.is_empty() { builder } else { builder.encrypt(secrets) }.build(), backend))
}

/// They are never an argument, which other users of the machine can see.
fn secrets(file: Option<&Path>) -> Result<Vec<[u8; 32]>> {
    let from_variable = || std::env::var_os("IDEMPOTENT_SECRETS").unwrap_or_default().into_encoded_bytes();
    let text = file.map(read).transpose()?.unwrap_or_else(from_variable);
    let words = text.split(|byte| *byte == b',' || byte.is_ascii_whitespace()).filter(|word| !word.is_empty());
    let parse = |(index, word)| {
        const_hex::decode_to_array(word)
            .map_err(|_| format!("secret {} is not 64 hexadecimal digits", index + 1).into())
    };
    words.enumerate().map(parse).collect()
}

async fn open(store: StoreArguments) -> Result<(Builder, Backend)> {
    if store.url.starts_with("postgres") {
        let (pool, store) = PostgresStore::visit(&store.url, store.schema).await?;
        return Ok((Idempotency::builder(store), Backend::Postgres(pool)));
    }
    let mut builder = match store.sentinel.as_slice() {
        [] if store.cluster => RedisStore::cluster([store.url]),
        [] => RedisStore::builder(store.url),
        sentinels => RedisStore::sentinel(sentinels, store.url),
    };
    if let Some(prefix) = store.prefix {
        builder = builder.prefix(prefix);
    }
    if let Some(replicas) = store.replicas {
        builder = builder.replicas(replicas);
    }
    let allow_data_loss = store.allow_data_loss;
    if allow_data_loss {
        builder = builder.allow_data_loss();
    }
    if let Some(file) = store.root_certificate {
        builder = builder.root_certificate(read(&file)?);
    }
    if let [certificate, key] = store.client_certificate.as_slice() {
        builder = builder.client_certificate(read(certificate)?, read(key)?);
    }
    let (primaries, store) = until(Instant::now() + 2 * DEADLINE, builder.survey()).await?;
    Ok((Idempotency::builder(store), Backend::Redis { primaries, allow_data_loss }))
}
