//! A simulated bank. Like a real one, it is slow and charges once for each idempotency key.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use idempotent_runtime::Uuid;

use crate::ledger::Order;

/// The order that was charged under each key.
#[derive(Default)]
pub struct Bank(Mutex<HashMap<Uuid, i64>>);

impl Bank {
    /// Gives a receipt, or nothing if the card is declined.
    pub async fn charge(&self, order: &Order, card: &str, key: Uuid) -> Option<String> {
        tokio::time::sleep(Duration::from_millis(300)).await;
        if card == "declined" {
            return None;
        }
        self.book().entry(key).or_insert(order.id);
        Some(format!("https://bank.example/receipts/{key}"))
    }

    pub fn charges(&self, order: &Order) -> usize {
        self.book().values().filter(|&&charged| charged == order.id).count()
    }

    fn book(&self) -> MutexGuard<'_, HashMap<Uuid, i64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
