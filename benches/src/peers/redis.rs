//! The peers on Redis, with a connection for each worker, and `TCP_NODELAY` where it can be set.

use std::collections::HashMap;
use std::time::Duration;

use actix_idempotent::{IdempotentFactory, IdempotentOptions};
use actix_session::SessionMiddleware;
use actix_session::storage::{LoadError, RedisSessionStore, SaveError, SessionKey, SessionStore, UpdateError};
use actix_web::cookie::{Key, time};
use actix_web::http::{StatusCode, header};
use actix_web::web::{self, Bytes, Data, Json};
use actix_web::{HttpRequest, HttpResponse};
use idempotent::valkey::ValkeyStore;
use idempotent::{CachedResponse, ExecutionOutcome, IdempotencyKey, IdempotencyStore, Metadata};
use redis::aio::ConnectionManager;
use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo, cmd};
use tokio::sync::OnceCell;

use super::scoped_key;
use crate::server::{Order, bare, charge};

const LEASE: Duration = Duration::from_secs(30);
const TTL: Duration = Duration::from_secs(24 * 60 * 60);

fn client(url: &str) -> Client {
    Client::open(url.into_connection_info().unwrap().set_tcp_settings(TcpSettings::default().set_nodelay(true)))
        .unwrap()
}

pub async fn valkey_store(url: &str) -> ValkeyStore {
    ValkeyStore::with_client(client(url)).try_build().await.unwrap()
}

pub fn configure(app: &mut web::ServiceConfig, contender: &str, url: &str) {
    let client = client(url);
    app.app_data(Data::new(Connections { client, peer: OnceCell::new(), plain: OnceCell::new() }));
    match contender {
        "idempotent" => app.route("/pay", web::post().to(with_idempotent)),
        "textbook" => app.route("/pay", web::post().to(textbook)),
        _ => {
            let sessions = SessionMiddleware::new(Sessions(url.into(), OnceCell::new()), Key::from(&[7; 64]));
            let middleware = IdempotentFactory::new(IdempotentOptions::default().ignore_header(header::COOKIE));
            app.service(web::scope("/pay").wrap(middleware).wrap(sessions).route("", web::post().to(bare)))
        }
    };
}

/// Opened on first use, so on the worker's own runtime.
struct Connections {
    client: Client,
    peer: OnceCell<ValkeyStore>,
    plain: OnceCell<ConnectionManager>,
}

async fn with_idempotent(request: HttpRequest, body: Bytes, connections: Data<Connections>) -> HttpResponse {
    let connect = async || ValkeyStore::with_client(connections.client.clone()).try_build().await.unwrap();
    let store = connections.peer.get_or_init(connect).await;
    let key = IdempotencyKey::new(scoped_key(&request)).unwrap();
    let run = async |_| {
        let mut headers = Metadata::new();
        headers.append("content-type", Bytes::from_static(b"application/json"));
        Ok(CachedResponse::new(201, headers, serde_json::to_vec(&charge(serde_json::from_slice(&body)?))?.into()))
    };
    match store.claim(&key, LEASE).fingerprint("POST /pay", &body).execute_or_replay(TTL, run).await.unwrap() {
        ExecutionOutcome::Executed(answer) | ExecutionOutcome::Replayed(answer) => {
            let mut response = HttpResponse::build(StatusCode::from_u16(answer.status_code).unwrap());
            answer.metadata.iter().for_each(|(name, value)| _ = response.append_header((name, value.as_ref())));
            response.body(answer.body)
        }
        _ => HttpResponse::Conflict().finish(),
    }
}

/// `SET NX`, `GET`, `SET`, `DEL`. It has no fingerprint, no owner and no renewal.
async fn textbook(request: HttpRequest, order: Json<Order>, connections: Data<Connections>) -> HttpResponse {
    let connect = async || ConnectionManager::new(connections.client.clone()).await.unwrap();
    let redis = &mut connections.plain.get_or_init(connect).await.clone();
    let key = scoped_key(&request);
    let lock = format!("lock-{key}");
    if !cmd("SET").arg(&lock).arg(1).arg("NX").arg("EX").arg(LEASE.as_secs()).query_async::<bool>(redis).await.unwrap()
    {
        return HttpResponse::Conflict().finish();
    }
    let body = match cmd("GET").arg(&key).query_async::<Option<Vec<u8>>>(redis).await.unwrap() {
        Some(stored) => stored,
        None => {
            let body = serde_json::to_vec(&charge(order.0)).unwrap();
            cmd("SET").arg(&key).arg(&body).arg("EX").arg(TTL.as_secs()).exec_async(redis).await.unwrap();
            body
        }
    };
    cmd("DEL").arg(&lock).exec_async(redis).await.unwrap();
    HttpResponse::Created().content_type("application/json").body(body)
}

/// actix-idempotent keeps answers in the session. This opens the session store on the worker.
struct Sessions(String, OnceCell<RedisSessionStore>);

type State = HashMap<String, String>;

impl Sessions {
    async fn store(&self) -> &RedisSessionStore {
        self.1.get_or_init(async || RedisSessionStore::new(&self.0).await.unwrap()).await
    }
}

impl SessionStore for Sessions {
    async fn load(&self, key: &SessionKey) -> Result<Option<State>, LoadError> {
        self.store().await.load(key).await
    }

    async fn save(&self, state: State, ttl: &time::Duration) -> Result<SessionKey, SaveError> {
        self.store().await.save(state, ttl).await
    }

    async fn update(&self, key: SessionKey, state: State, ttl: &time::Duration) -> Result<SessionKey, UpdateError> {
        self.store().await.update(key, state, ttl).await
    }

    async fn update_ttl(&self, key: &SessionKey, ttl: &time::Duration) -> anyhow::Result<()> {
        self.store().await.update_ttl(key, ttl).await
    }

    async fn delete(&self, key: &SessionKey) -> anyhow::Result<()> {
        self.store().await.delete(key).await
    }
}
