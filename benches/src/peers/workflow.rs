//! A workflow of three steps on `dbos`, whose id is the request's key.

use actix_web::web::{self, Data, Json, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use dbos::{Config, DBOS, EngineOnly, RunOptions, WorkflowRef};
use tokio::sync::OnceCell;

use super::scoped_key;
use crate::server::{Order, POOL_CONNECTIONS, charge};

/// Launched on first use, so on the worker's own runtime.
struct Engine {
    url: String,
    launched: OnceCell<(DBOS, WorkflowRef<Order, String, EngineOnly>)>,
}

pub fn configure(app: &mut ServiceConfig, url: &str) {
    app.app_data(Data::new(Engine { url: url.into(), launched: OnceCell::new() })).route("/pay", web::post().to(pay));
}

async fn payment(order: Order) -> dbos::Result<String> {
    for step in 0..3 {
        dbos::step(&format!("step {step}"), || async { Ok::<_, dbos::Error>("x".repeat(30)) }).await?;
    }
    Ok(serde_json::to_string(&charge(order)).unwrap())
}

async fn pay(request: HttpRequest, order: Json<Order>, engine: Data<Engine>) -> HttpResponse {
    let launch = async || {
        let dbos = DBOS::new(Config {
            app_version: Some("1".into()),
            max_connections: POOL_CONNECTIONS,
            use_listen_notify: false,
            ..Config::new("payments", &engine.url)
        });
        let workflow = dbos.register_workflow("payment", payment).unwrap();
        dbos.launch().await.unwrap();
        (dbos, workflow)
    };
    let ((_, workflow), key) = (engine.launched.get_or_init(launch).await, scoped_key(&request));
    let answer = workflow.run_with(order.0, RunOptions { workflow_id: Some(&key), ..RunOptions::default() }).await;
    HttpResponse::Created().content_type("application/json").body(answer.unwrap())
}
