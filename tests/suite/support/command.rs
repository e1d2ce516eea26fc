//! The command `idempotent`.

use serde_json::Value;

use super::{World, program};

pub struct Cli {
    url: String,
    /// As the variable `IDEMPOTENT_SECRETS` takes them.
    pub secrets: String,
}

impl Cli {
    pub fn at(url: &str) -> Self {
        Self { url: url.into(), secrets: String::new() }
    }

    pub fn of(world: &World) -> Self {
        let secrets: Vec<String> = world.secrets.bytes().map(|byte| hex::encode([byte; 32])).collect();
        Self { url: world.url().into(), secrets: secrets.join(",") }
    }

    /// The exit code, and all that was printed. The words of `line` are apart by `|`.
    pub fn run(&self, line: &str) -> (i32, String) {
        let mut command = program("idempotent");
        command.env("IDEMPOTENT_STORE", &self.url).env("IDEMPOTENT_SECRETS", &self.secrets).env("USER", "on-call");
        let output = command.args(line.split('|')).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    /// Checks the exit code, and that each of `parts` is printed.
    #[track_caller]
    pub fn says(&self, line: &str, code: i32, parts: &[&str]) -> String {
        let (exit, text) = self.run(line);
        assert!(exit == code && parts.iter().all(|part| text.contains(part)), "{line} gave {exit}:\n{text}");
        text
    }

    #[track_caller]
    pub fn json(&self, line: &str, code: i32) -> Value {
        serde_json::from_str(&self.says(&format!("{line}|--json"), code, &[])).unwrap()
    }
}
