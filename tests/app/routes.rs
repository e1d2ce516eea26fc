//! One route for each setting, the same for both frameworks. They all do the same `work`.

/// Calls `$define!` with each route's path, name, further arguments and options.
macro_rules! routes {
    ($define:ident) => {
        $define! {
            "/pay" pay(_: Bytes) [ttl = "24h", scope = "user"]
            "/refund" refund() []
            "/noted" noted(order: Json<Value>) [note = format!("order {}", order["id"]), lease = "1s"]
            "/json" json(_: Json<Value>) []
            "/required" required() [required, header = "Idem-Key"]
            "/global" global() [scope = "global"]
            "/apart" apart() [namespace = "apart"]
            "/brief" brief() [ttl = "1s"]
            "/leased" leased() [lease = "1s"]
            "/rerun" rerun() [lease = "1s", on_unknown = "rerun"]
            "/small" small() [max_request = "1KiB", max_response = "1KiB", lease = "1s"]
            "/timed/{order}" timed(order: Path<String>) [timeout = "300ms", lock = ("order", *order)]
            "/wait" wait() [wait = "20s"]
            "/impatient" impatient() [wait = "200ms"]
            "/upload" upload() [fingerprint = ()]
            "/lock/{order}" lock(order: Path<String>) [lock = ("order", *order), lease = "1s"]
            "/queue/{order}" queue(order: Path<String>) [lock = ("order", *order), wait = "20s"]
            "/event" event(event: Json<Value>) [
                scope = "global", namespace = "events", key = event["id"].as_str().unwrap_or_default(), fingerprint = event["amount"]
            ]
        }
    };
}
