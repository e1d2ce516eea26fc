//! Keeps the statements' plans fit for the table's size.
//!
//! On a small table the server plans to read every row, and it keeps that plan until the next
//! `ANALYZE`, however fast the table grows. Behind a pooler, no setting of ours lasts long enough to
//! forbid that. So each time the table doubles, the statements get a new comment, and with it new plans.

use parking_lot::Mutex;

/// Up to this many bytes, reading every row costs little.
const SMALL_TABLE: i64 = 32 << 10;

#[derive(Default)]
pub(super) struct Plans(Mutex<Generation>);

#[derive(Default)]
struct Generation {
    number: u64,
    /// The table's least size in this generation. A vacuum that shrinks it also has it planned again.
    least_size: i64,
}

impl Plans {
    pub(super) fn comment(&self) -> String {
        format!("/* plan {} */ ", self.0.lock().number)
    }

    pub(super) fn notice_size(&self, size: i64) {
        let mut generation = self.0.lock();
        if size / 2 >= generation.least_size.max(SMALL_TABLE) {
            *generation = Generation { number: generation.number + 1, least_size: size };
        }
        generation.least_size = generation.least_size.min(size);
    }
}
