//! Three servers that crash and pause.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::App;
use actix_web::dev::{Service, ServiceResponse};
use actix_web::test::{TestRequest, init_service, read_body};
use actix_web::web::{Data, ServiceConfig};
use futures_util::future::{LocalBoxFuture, join_all};
use idempotent_runtime::Idempotency;
use tokio::time::{sleep, timeout};

use super::history::{Seen, ensure};
use super::network::{Network, Process};

pub struct Server {
    process: Process,
    pub idempotency: Idempotency,
    call: Box<dyn Fn(TestRequest) -> LocalBoxFuture<'static, actix_web::Result<ServiceResponse>>>,
}

pub struct Servers<Deploy> {
    network: Arc<Network>,
    /// Sets up the application of each server that boots.
    deploy: Deploy,
    running: Vec<RefCell<Rc<Server>>>,
}

impl Server {
    pub async fn boot(network: &Arc<Network>, deploy: impl FnOnce(&mut ServiceConfig)) -> Rc<Self> {
        let process = Process::new(Arc::clone(network));
        let builder = Idempotency::builder(process.clone());
        let idempotency = if network.is_sealed { builder.encrypt([[1; 32]]) } else { builder }.build();
        let app = App::new().app_data(idempotency.clone()).app_data(Data::new(process.clone())).configure(deploy);
        let service = init_service(app).await;
        Rc::new(Self {
            process,
            idempotency,
            call: Box::new(move |request| Box::pin(service.call(request.to_request()))),
        })
    }

    /// One request, which the client abandons after `patience`.
    pub async fn request(&self, request: TestRequest, patience: Duration) -> Option<Seen> {
        let answer = async {
            let response = (self.call)(request).await.unwrap();
            self.process.running().await;
            let (status, is_replay) =
                (response.status().as_u16(), response.headers().contains_key("idempotent-replayed"));
            Seen { status, is_replay, body: String::from_utf8(read_body(response).await.into()).unwrap() }
        };
        timeout(patience, answer).await.ok()
    }
}

impl<Deploy: Fn(&mut ServiceConfig)> Servers<Deploy> {
    pub async fn boot(network: &Arc<Network>, deploy: Deploy) -> Self {
        let running = join_all([(); 3].map(async |()| RefCell::new(Server::boot(network, &deploy).await))).await;
        Self { network: Arc::clone(network), deploy, running }
    }

    fn any_place(&self) -> &RefCell<Rc<Server>> {
        &self.running[self.network.below(3) as usize]
    }

    pub fn any(&self) -> Rc<Server> {
        Rc::clone(&self.any_place().borrow())
    }

    /// Pauses and crashes servers until the faults end. One that has crashed never returns.
    pub async fn suffer(&self) {
        let network = &self.network;
        while network.fault(100) {
            let place = self.any_place();
            if network.fault(60) {
                place.borrow().process.pause(network.up_to(5000));
            } else {
                place.replace(Server::boot(network, &self.deploy).await).process.crash();
            }
            sleep(network.up_to(4000)).await;
        }
    }

    pub async fn ensure_idle(self) -> Result<(), &'static str> {
        for server in self.running.into_iter().map(RefCell::into_inner) {
            ensure(timeout(Duration::ZERO, server.idempotency.drain()).await.is_ok(), "something is still in flight")?;
        }
        Ok(())
    }
}
