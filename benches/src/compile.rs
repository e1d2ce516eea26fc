//! What the attribute adds to the debug rebuild of a crate of 200 handlers.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::compare::median;

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// Each handler has a request type of its own, and `edit` changes the first one's body.
fn source(attribute: &str, edit: usize) -> String {
    let handler = |index| {
        let limit = if index == 0 { edit } else { index };
        format!(
            "#[derive(serde::Deserialize, serde::Serialize)]\nstruct Order{index} {{ cents: usize, note: String }}\n\
             #[post(\"/{index}\")]\n{attribute}\n\
             async fn pay{index}(order: Json<Order{index}>) -> Result<impl Responder> {{\n\
             if order.cents > {limit} {{ return Err(error::ErrorBadRequest(\"too much\")); }}\nOk(order) }}\n"
        )
    };
    let services: String = (0..200).map(|index| format!(".service(pay{index})")).collect();
    let main = format!(
        "#[actix_web::main]\nasync fn main() {{\nHttpServer::new(|| App::new(){services}).run().await.unwrap();\n}}"
    );
    format!("use actix_web::{{*, web::Json}};\n{}{main}", (0..200).map(handler).collect::<String>())
}

fn build(folder: &Path, name: &str) -> f64 {
    let started = Instant::now();
    assert!(
        Command::new("cargo").args(["build", "--quiet", "--bin", name]).current_dir(folder).status().unwrap().success()
    );
    started.elapsed().as_secs_f64()
}

pub fn run() {
    let folder = Path::new(HERE).join("target/handlers");
    std::fs::create_dir_all(folder.join("src/bin")).unwrap();
    let manifest = format!(
        "[package]\nname = 'handlers'\nedition = '2024'\n[workspace]\n[dependencies]\nactix-web = '4'\n\
         serde = {{ version = '1', features = ['derive'] }}\nidempotent-runtime.path = '{HERE}/../idempotent-runtime'"
    );
    std::fs::write(folder.join("Cargo.toml"), manifest).unwrap();

    println!("\n| Debug rebuild | bare s | with the attribute s | added |\n|---|---|---|---|");
    for (title, is_incremental, rounds) in [("after an edit", true, 7), ("of the whole crate", false, 3)] {
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..=rounds {
            for (times, (name, attribute)) in times
                .iter_mut()
                .zip([("bare", ""), ("guarded", "#[idempotent_runtime::idempotent(ttl = \"24h\", scope = \"user\")]")])
            {
                std::fs::write(folder.join(format!("src/bin/{name}.rs")), source(attribute, 1000 + round)).unwrap();
                if !is_incremental {
                    let _ = std::fs::remove_dir_all(folder.join("target/debug/incremental"));
                }
                let seconds = build(&folder, name);
                times.extend((round > 0).then_some(seconds));
            }
        }
        let [bare, guarded] = times.map(median);
        println!("| {title} | {bare:.1} | {guarded:.1} | {:.0}% |", 100.0 * (guarded / bare - 1.0));
    }
}
