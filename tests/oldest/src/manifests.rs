//! What the manifests promise.

use std::process::Command;

use serde_json::Value;

fn cargo(arguments: &str) -> String {
    let output = Command::new(env!("CARGO")).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn packages() -> Vec<Value> {
    let mut metadata: Value = serde_json::from_str(&cargo("metadata --locked --format-version 1")).unwrap();
    serde_json::from_value(metadata["packages"].take()).unwrap()
}

fn numbers(version: &Value) -> [u64; 3] {
    let mut parts = version.as_str().unwrap_or("0").trim_start_matches(['^', '=']).split(['.', '+', '-']);
    [(); 3].map(|()| parts.next().map_or(0, |part| part.parse().unwrap()))
}

#[test]
fn each_lower_bound_is_the_version_that_is_built_here() {
    let packages = packages();
    let ours = packages.iter().filter(|package| package["name"].as_str().unwrap().starts_with("idempotent-"));
    let dependencies = ours.flat_map(|package| package["dependencies"].as_array().unwrap());
    let bounds: Vec<&Value> = dependencies.filter(|dependency| dependency["kind"].is_null()).collect();
    let is_built = |bound: &Value| {
        packages
            .iter()
            .any(|package| package["name"] == bound["name"] && numbers(&package["version"]) == numbers(&bound["req"]))
    };
    let untested: Vec<_> = bounds.iter().filter(|bound| !is_built(bound)).map(|bound| &bound["name"]).collect();
    assert!(bounds.len() > 30 && untested.is_empty(), "{untested:?}");
}

/// The names of what is built with these features.
fn built_with(features: &str) -> Vec<String> {
    let tree = cargo(&format!(
        "tree --locked --manifest-path ../../Cargo.toml -p idempotent-runtime --edges normal --prefix none \
         --no-default-features --features {features}"
    ));
    tree.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect()
}

#[test]
fn only_postgres_needs_a_newer_rust_than_the_library() {
    let (packages, built) = (packages(), built_with("actix,axum,encryption,redis-cluster,redis-tls,metrics,utoipa"));
    let rust = |package: &Value| numbers(&package["rust_version"]);
    let ours = packages.iter().find(|package| package["name"] == "idempotent-runtime").map(rust).unwrap();
    let is_newer = |package: &&Value| built.iter().any(|name| package["name"] == **name) && rust(package) > ours;
    let newer: Vec<_> = packages.iter().filter(is_newer).map(|package| &package["name"]).collect();
    assert!(built.len() > 50 && newer.is_empty(), "{newer:?}");
}

#[test]
fn a_framework_is_built_only_on_request() {
    let frameworks = |features| {
        let built = built_with(features);
        ["actix-web", "axum"].into_iter().filter(|name| built.iter().any(|built| built == name)).collect::<Vec<_>>()
    };
    assert_eq!(frameworks("default"), ["actix-web"]);
    assert_eq!(frameworks("axum,redis"), ["axum"]);
    assert!(frameworks("cli").is_empty());
}
