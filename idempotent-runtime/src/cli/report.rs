//! What the command prints: a table for people, and the same as JSON.

use comfy_table::{Table, presets};
use serde_json::{Value, json};

use super::doctor::{Diagnosis, Level};

pub(super) struct Report {
    pub(super) text: String,
    pub(super) json: Value,
    pub(super) needs_attention: bool,
}

pub(super) fn diagnoses(diagnoses: &[Diagnosis]) -> Report {
    let rows = diagnoses.iter().map(|Diagnosis { server, check, found, level, meaning }| {
        let level = match level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Fault => "FAULT",
        };
        [server, *check, found, level, meaning].map(String::from)
    });
    let header = ["SERVER", "CHECK", "FOUND", "RESULT", "MEANING"].map(String::from);
    Report {
        text: table([header].into_iter().chain(rows)),
        json: json!(diagnoses),
        needs_attention: diagnoses.iter().any(|diagnosis| diagnosis.level == Level::Fault),
    }
}

pub(super) fn table<const COLUMNS: usize>(rows: impl Iterator<Item = [String; COLUMNS]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.map(|row| row.map(|cell| inert(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Keys and paths come from clients, and must not steer the terminal.
pub(super) fn inert(text: &str) -> String {
    let spell = |character: char| match character {
        ' '..='~' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}
