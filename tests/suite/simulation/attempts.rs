//! Handlers without steps: an effect happens at most once, or is flagged as a recovery.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::test::TestRequest;
use actix_web::web::{Data, Json, ServiceConfig, post};
use futures_util::future::{join_all, join3};
use idempotent_runtime::{Attempt, idempotent};
use tokio::time::{sleep, sleep_until};

use super::history::{History, Run, ensure};
use super::network::{FAULTY_PERIOD, Network, Process};
use super::sabotage::Sabotage;
use super::servers::{Server, Servers};
use super::{for_each_seed, on_virtual_time};

const ROUTES: [&str; 3] = ["/reject", "/rerun", "/locked"];

/// A user, and a route that is also the key.
type Key = (String, String);
type Histories = BTreeMap<Key, History>;
/// A request's body: its key, and when it was sent.
type Order = Json<(Key, Duration)>;

struct Simulation {
    network: Arc<Network>,
    histories: RefCell<Histories>,
}

fn user(Json(((user, _), _)): &Order) -> &str {
    user
}

type Context = (Data<Simulation>, Data<Process>);

#[idempotent(lease = "1s", scope = user(&order), fingerprint = ())]
async fn reject(order: Order, context: Context, attempt: Attempt) -> HttpResponse {
    charge(order, context, attempt).await
}

#[idempotent(lease = "1s", scope = user(&order), fingerprint = (), on_unknown = "rerun")]
async fn rerun(order: Order, context: Context, attempt: Attempt) -> HttpResponse {
    charge(order, context, attempt).await
}

#[idempotent(lease = "1s", scope = user(&order), fingerprint = (), lock = "everything", wait = "500ms")]
async fn locked(order: Order, context: Context, attempt: Attempt) -> HttpResponse {
    charge(order, context, attempt).await
}

async fn charge(Json((key, requested)): Order, (simulation, process): Context, attempt: Attempt) -> HttpResponse {
    let network = &simulation.network;
    let mut number = 0;
    simulation.note(&key, |history| {
        number = history.runs.len();
        let (started, is_recovery) = (network.start.elapsed(), attempt.is_recovery());
        history.runs.push(Run { requested, started, ended: None, is_recovery, had_effect: false });
    });
    let work = async || {
        sleep(network.up_to(if network.below(3) == 0 { 3500 } else { 30 })).await;
        process.running().await;
    };

    work().await;
    let mut response = HttpResponse::InternalServerError();
    if !network.mishap(35) {
        attempt.effect_started();
        simulation.note(&key, |history| history.runs[number].had_effect = true);
        work().await;
        if network.fault(5) {
            // A panic that prints nothing.
            std::panic::resume_unwind(Box::new(()));
        } else if !network.fault(15) {
            response = HttpResponse::Created();
        }
    }
    simulation.note(&key, |history| history.runs[number].ended = Some(network.start.elapsed()));
    response.body(format!("{} run {number}", key.0))
}

impl Simulation {
    fn note(&self, key: &Key, change: impl FnOnce(&mut History)) {
        change(self.histories.borrow_mut().entry(key.clone()).or_default());
    }

    /// Says whether the request succeeded.
    async fn request(&self, server: &Server, key: &Key, patience: Duration) -> bool {
        let request = TestRequest::post().uri(&key.1).insert_header(("idempotency-key", key.1.as_str()));
        let Some(seen) = server.request(request.set_json((key, self.network.start.elapsed())), patience).await else {
            return false;
        };
        let succeeded = seen.status == 201;
        self.note(key, |history| history.answers.push(seen));
        succeeded
    }

    async fn run(this: &Data<Self>) -> Result<(), &'static str> {
        let network = &this.network;
        let deploy = |app: &mut ServiceConfig| {
            app.app_data(this.clone()).route(ROUTES[0], post().to(reject));
            app.route(ROUTES[1], post().to(rerun)).route(ROUTES[2], post().to(locked));
        };
        let servers = Servers::boot(network, deploy).await;
        let keys: Vec<Key> =
            ["left", "right"].iter().flat_map(|user| ROUTES.map(|route| (user.to_string(), route.into()))).collect();

        let clients = join_all(keys.iter().cycle().take(2 * keys.len()).map(async |key| {
            sleep(network.up_to(2000)).await;
            let mut successes = 0;
            while successes < 3 && network.start.elapsed() < FAULTY_PERIOD {
                successes += u8::from(this.request(&servers.any(), key, network.up_to(8000)).await);
                sleep(network.up_to(2500)).await;
            }
        }));
        join3(clients, servers.suffer(), network.step_clock()).await;

        sleep_until(network.start + 2 * FAULTY_PERIOD).await;
        for key in &keys {
            this.request(&servers.any(), key, Duration::from_secs(60)).await;
        }
        servers.ensure_idle().await?;
        this.check()
    }

    fn check(&self) -> Result<(), &'static str> {
        let (histories, is_calm) = (self.histories.borrow(), self.network.is_calm);
        for ((user, route), history) in histories.iter() {
            history.check(user, route == "/rerun", is_calm)?;
        }
        // A lock holds only while its owner can renew it.
        let mut turns: Vec<&Run> =
            histories.iter().filter(|(key, _)| key.1 == "/locked").flat_map(|(_, history)| &history.runs).collect();
        turns.sort_by_key(|run| (run.started, run.ended));
        ensure(
            !is_calm || turns.windows(2).all(|pair| pair[0].ended <= Some(pair[1].started)),
            "two runs held one lock",
        )
    }
}

fn simulate(seed: u64, sabotage: Option<Sabotage>) -> (Result<(), &'static str>, Histories) {
    on_virtual_time(async {
        let simulation =
            Data::new(Simulation { network: Network::new(seed, sabotage, None), histories: RefCell::default() });
        (Simulation::run(&simulation).await, simulation.histories.take())
    })
}

#[test]
fn no_seed_breaks_the_promise() {
    let counts = for_each_seed(|seed| {
        let (verdict, histories) = simulate(seed, None);
        assert_eq!(verdict, Ok(()), "seed {seed}: {histories:#?}");
        let recoveries = histories.values().flat_map(|history| &history.runs).filter(|run| run.is_recovery).count();
        (histories.values().map(|history| history.answers.len()).sum::<usize>(), recoveries)
    });
    let (answers, recoveries) = counts.iter().fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1));
    println!("{answers} answers, {recoveries} recoveries");
    assert!(recoveries > 0);
}

#[test]
fn a_seed_always_gives_the_same_history() {
    for seed in 0..10 {
        assert_eq!(simulate(seed, None), simulate(seed, None));
    }
}

#[test]
fn the_loss_of_each_safeguard_is_caught() {
    for sabotage in [Sabotage::OwnerCheck, Sabotage::Renewal, Sabotage::RestoringUnknown] {
        let caught = (0..1000).find_map(|seed| Some((seed, simulate(seed, Some(sabotage)).0.err()?)));
        println!("{sabotage:?}: {caught:?}");
        assert!(caught.is_some(), "{sabotage:?}");
    }
}
