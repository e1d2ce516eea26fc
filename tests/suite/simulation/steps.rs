//! Payments of three steps: each effect happens exactly once, and every payment finishes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix_web::test::TestRequest;
use actix_web::web::{Data, ServiceConfig};
use futures_util::future::{join_all, join4};
use idempotent_runtime::PostgresStore;
use test_servers::Postgres;
use tokio::time::{sleep, sleep_until};

use super::history::{Seen, ensure};
use super::network::{FAULTY_PERIOD, Network};
use super::operator::Notebook;
use super::payment::{Release, STEPS, Shop, routes};
use super::sabotage::Sabotage;
use super::servers::{Server, Servers};
use super::{for_each_seed, on_virtual_time, operator};

/// The route, and a letter for the provider of each step.
const ORDERS: [&str; 6] = ["/keyed/aaa", "/keyed/ddd", "/keyed/sts", "/locked/daa", "/rivals/ata", "/once/atd"];
const KEYS: [&str; 2] = ["left", "right"];
const TWICE: &str = "an effect happened twice";
const OTHER_PRICE: &str = "two steps of a payment had different prices";

type Answers = BTreeMap<(&'static str, &'static str), Vec<Seen>>;

struct Simulation {
    network: Arc<Network>,
    shop: Data<Shop>,
    answers: RefCell<Answers>,
    has_renamed: Cell<bool>,
    notes: RefCell<Notebook>,
}

fn clients() -> impl Iterator<Item = (&'static str, &'static str)> {
    ORDERS.into_iter().flat_map(|order| KEYS.map(|key| (order, key)))
}

impl Simulation {
    fn deploy(&self, release: Release, app: &mut ServiceConfig) {
        app.app_data(self.shop.clone()).app_data(Data::new(release)).configure(routes);
    }

    /// Says whether the order is paid.
    async fn request(&self, server: &Server, client: (&'static str, &'static str), patience: Duration) -> bool {
        let request = TestRequest::post().uri(client.0).insert_header(("idempotency-key", client.1));
        let Some(seen) = server.request(request, patience).await else { return false };
        let is_paid = seen.status < 300;
        self.answers.borrow_mut().entry(client).or_default().push(seen);
        is_paid
    }

    async fn operate(&self, server: &Server) {
        let resolving = operator::resolve_all(&server.idempotency, &self.network, &self.shop.provider, &self.notes);
        // Its server may crash.
        let _ = tokio::time::timeout(Duration::from_secs(10), resolving).await;
    }

    async fn run(&self, may_rename: bool) -> Result<(), &'static str> {
        let network = &self.network;
        let deploy = |app: &mut ServiceConfig| {
            let renames = may_rename && network.fault(40);
            self.has_renamed.set(self.has_renamed.get() || renames);
            self.deploy(if renames { Release::Renamed } else { Release::Original }, app);
        };
        let servers = Servers::boot(network, deploy).await;
        let paying = join_all(clients().map(async |client| {
            let mut is_paid = false;
            while !is_paid && network.start.elapsed() < FAULTY_PERIOD {
                sleep(network.up_to(1500)).await;
                is_paid = self.request(&servers.any(), client, network.up_to(8000)).await;
            }
        }));
        let operating = async {
            while network.start.elapsed() < FAULTY_PERIOD {
                sleep(network.up_to(4000)).await;
                self.operate(&servers.any()).await;
            }
        };
        join4(paying, operating, servers.suffer(), network.step_clock()).await;

        // One of the two releases has the names of what is recorded. A decline that is recovered takes one retry
        // more, and so do a rival's turn and a wait that a step of the clock has cut short.
        sleep_until(network.start + 2 * FAULTY_PERIOD).await;
        for release in [[Release::Original; 3], [Release::Renamed; 3], [Release::Original; 3]].concat() {
            if (release == Release::Original || self.has_renamed.get()) && self.check().is_err() {
                let server = Server::boot(network, |app| self.deploy(release, app)).await;
                self.operate(&server).await;
                for client in clients() {
                    self.request(&server, client, Duration::from_secs(60)).await;
                }
            }
        }
        servers.ensure_idle().await?;
        self.check()
    }

    fn check(&self) -> Result<(), &'static str> {
        let (effects, bookings) = (self.shop.provider.effects.borrow(), self.network.disk.bookings.lock().unwrap());
        let booked = |purpose: &String| bookings.iter().filter(|booked| *booked == purpose).count();
        ensure(effects.values().all(|numbers| numbers.len() == 1) && bookings.iter().all(|of| booked(of) == 1), TWICE)?;
        let prices = self.shop.prices.borrow();
        ensure(prices.values().all(|prices| prices.iter().all(|price| *price == prices[0])), OTHER_PRICE)?;
        for client @ (order, _) in clients() {
            let (answers, purposes) = (self.answers.borrow(), STEPS.map(|step| format!("{order} {step}")));
            let answers = answers.get(&client).map_or(&[][..], Vec::as_slice);
            ensure(answers.last().is_some_and(|last| last.status < 300), "a payment never finishes")?;
            ensure(purposes.iter().all(|of| effects.contains_key(of) || booked(of) == 1), "a step never happened")?;
            let truth: Vec<usize> = purposes.iter().filter_map(|purpose| Some(effects.get(purpose)?[0])).collect();
            let truth = serde_json::to_string(&truth).unwrap();
            ensure(answers.iter().all(|seen| seen.status != 201 || seen.body == truth), "an answer is not the truth")?;
            let is_unknown = answers.iter().any(|seen| seen.body.contains("outcome_unknown"));
            // A late write can bring steps back after their key and their lock were freed.
            let is_overtaken = self.notes.borrow().overtaken.iter().any(|path| path == order);
            ensure(
                !is_unknown || is_overtaken || self.has_renamed.get() || order.ends_with("sts"),
                "an outcome is unknown for no reason",
            )?;
        }
        let pages = self.network.disk.scan(&[3, 7]);
        ensure(!self.network.is_calm || pages.is_empty(), "a finished payment has left a page")
    }
}

/// Handlers may hand in transactions only on this kind of store.
fn with_postgres(test: impl FnOnce(&PostgresStore)) {
    let postgres = Postgres::start();
    test(&actix_web::rt::System::new().block_on(PostgresStore::connect(postgres.url())).unwrap());
}

/// In one seed of three, some servers run the release that renames a step.
fn simulate(
    seed: u64,
    sabotage: Option<Sabotage>,
    store: &PostgresStore,
) -> (Result<(), &'static str>, Answers, usize) {
    on_virtual_time(async {
        let (shop, answers, has_renamed, notes) = Default::default();
        let network = Network::new(seed, sabotage, Some(store.clone()));
        let simulation = Simulation { network, shop, answers, has_renamed, notes };
        (simulation.run(seed.is_multiple_of(3)).await, simulation.answers.take(), simulation.notes.take().resolutions)
    })
}

#[test]
fn no_seed_repeats_a_step_or_strands_a_payment() {
    with_postgres(|store| {
        let results = for_each_seed(|seed| {
            let (verdict, answers, resolutions) = simulate(seed, None, store);
            let verdict = verdict.inspect_err(|rule| println!("seed {seed}: {rule}"));
            (answers.values().flatten().map(|seen| seen.status).collect::<Vec<_>>(), resolutions, verdict)
        });
        assert_eq!(results.iter().filter(|seed| seed.2.is_err()).count(), 0, "seeds that break a rule");
        let (mut statuses, resolutions) =
            (BTreeMap::<u16, usize>::new(), results.iter().map(|seed| seed.1).sum::<usize>());
        results.iter().flat_map(|seed| &seed.0).for_each(|status| *statuses.entry(*status).or_default() += 1);
        println!("answers by status: {statuses:?}; {resolutions} resolutions");
        assert!([200, 201, 402, 409, 429, 500, 502, 503, 504].iter().all(|status| statuses.contains_key(status)));
        assert!(resolutions > 0);
    });
}

#[test]
fn rare_seeds_break_no_rule() {
    // In the first, a later owner deletes the pages that a frozen retry is about to read. In the second, a
    // request that has lost its key comes for the lock. In the others, late writes bring back steps whose lock a rival has had.
    with_postgres(|store| {
        [6746, 327, 14446, 16076, 61379]
            .into_iter()
            .for_each(|seed| assert_eq!(simulate(seed, None, store).0, Ok(()), "seed {seed}"))
    });
}

#[test]
fn a_seed_always_gives_the_same_answers() {
    with_postgres(|store| {
        (0..10).for_each(|seed| assert_eq!(simulate(seed, None, store), simulate(seed, None, store)))
    });
}

#[test]
fn the_loss_of_each_safeguard_is_caught() {
    use Sabotage::{Fence, HoldingLock, KeepingSteps, OwnerCheck, Reading, SecondClock, WaitAfterNotFound};
    with_postgres(|store| {
        for sabotage in [OwnerCheck, WaitAfterNotFound, KeepingSteps, SecondClock, HoldingLock, Fence, Reading] {
            let broken = Err(if sabotage == Reading { OTHER_PRICE } else { TWICE });
            let caught = (0..3000).find(|&seed| simulate(seed, Some(sabotage), store).0 == broken);
            println!("{sabotage:?}: seed {caught:?}");
            assert!(caught.is_some(), "{sabotage:?}");
        }
    });
}
