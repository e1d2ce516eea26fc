//! What each release has stored, and its servers beside today's.

mod version_1;
mod version_2;

use std::path::PathBuf;
use std::time::Duration;

use crate::support::World;

#[actix_web::test]
#[ignore = "needs the test server of a release; scripts/check-upgrade builds them"]
async fn old_and_new_servers_share_keys_and_locks() {
    let released = PathBuf::from(std::env::var("RELEASED_NODE").unwrap());
    for mut world in [World::redis(), World::postgres()] {
        world.add_node_running(&released);
        let (new, old) = (|path| world.post_to(0, path), |path| world.post_to(1, path));

        // An old server refuses what a new one has written, in every state.
        new("/rerun").key("answered").send().await.is("201");
        new("/rerun").key("large").doing("size 100000").send().await.is("201");
        new("/rerun").key("unknown").doing("panic").send().await.is("500");
        new("/rerun").key("bound").with("x-status", 500).send().await.is("500");
        for key in ["answered", "large", "unknown", "bound"] {
            old("/rerun").key(key).send().await.is("500 record_unreadable");
        }
        assert_eq!(world.runs(), 4);

        for (holder, other, name) in [(0, 1, "new"), (1, 0, "old")] {
            let runs = world.runs();
            let held = world.post_to(holder, "/queue/1").key(name).doing(&format!("hold {name}")).spawn();
            world.until_runs(runs + 1).await;
            world.post_to(other, "/lock/1").send().await.is("429 resource_busy");
            world.release(name);
            let first = held.await.unwrap().unwrap().is("201");
            new("/queue/1").key(name).send().await.replays(&first);
            assert_eq!(world.runs(), runs + 1);
        }

        // Unfinished steps keep an old server out too.
        let operator = world.operator().await;
        let pay_out = || operator.once("payouts", 1).global().lock("order").lock(2);
        pay_out().run(async |_| Err::<(), _>("timed out")).await.unwrap_err();
        old("/lock/2").send().await.is("429 resource_busy");
        pay_out().run(async |_| Ok::<_, ()>(())).repeatable(Duration::MAX).await.unwrap();
        old("/lock/2").send().await.is("201");
    }
}
