//! The benchmarks. Each prints Markdown tables, and panics if a case gives a wrong answer.

mod case;
mod compare;
mod compile;
mod fingerprint;
mod load;
mod on_axum;
mod peers;
mod postgres;
mod server;
mod stress;
mod suites;

#[actix_web::main]
async fn main() {
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.is_empty() {
        arguments.push("peers".into());
    }
    if arguments[0] == "serve" {
        return server::serve(&arguments[1..]).await;
    }
    for name in arguments {
        println!("\n## {name}");
        match name.as_str() {
            "peers" => suites::peers().await,
            "durable" => suites::durable().await,
            "axum" => suites::axum().await,
            "encryption" => suites::encryption().await,
            "paths" => suites::paths().await,
            "steps" => suites::steps().await,
            "scale" => suites::scale().await,
            "topologies" => suites::topologies().await,
            "delay" => stress::delay().await,
            "wait" => stress::wait().await,
            "overload" => stress::overload().await,
            "soak" => stress::soak().await,
            "postgres" => postgres::peers().await,
            "expiry" => postgres::expiry().await,
            "fingerprint" => fingerprint::run().await,
            "compile" => compile::run(),
            _ => panic!("unknown benchmark {name}; docs/benchmarks.md lists them"),
        }
    }
}
