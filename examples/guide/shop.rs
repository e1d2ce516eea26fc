//! Stands in for your database and your provider's client.

use std::collections::HashMap;
use std::sync::Mutex;

use actix_web::Result;
use actix_web::error::{ErrorGatewayTimeout, ErrorNotFound, ErrorUnauthorized};
use idempotent_runtime::Uuid;

use crate::Verdict;

#[derive(Default)]
pub struct Shop {
    /// The owner and the cents of each.
    orders: Mutex<HashMap<Uuid, (u64, u64)>>,
    receipts: Mutex<HashMap<Uuid, String>>,
    pub bank: Bank,
}

/// It acts on every call, so that a repeated one shows. It declines the card `empty`, and charges the
/// card `slow` but never says so.
#[derive(Default)]
pub struct Bank(Mutex<Vec<(Uuid, Verdict)>>);

impl Shop {
    pub async fn place_order(&self, user: Option<u64>, cents: u64) -> Result<Uuid> {
        let (id, owner) = (Uuid::new_v4(), user.ok_or_else(|| ErrorUnauthorized("log in"))?);
        self.orders.lock().unwrap().insert(id, (owner, cents));
        Ok(id)
    }

    pub async fn price(&self, order: Uuid, user: Option<u64>) -> Result<u64> {
        let found = self.orders.lock().unwrap().get(&order).copied().filter(|(owner, _)| Some(*owner) == user);
        found.map(|(_, cents)| cents).ok_or_else(|| ErrorNotFound("no such order"))
    }

    pub async fn mark_paid(&self, order: Uuid, receipt: &str) -> Result<()> {
        self.receipts.lock().unwrap().insert(order, receipt.into());
        Ok(())
    }

    #[cfg(test)]
    pub fn paid_orders(&self) -> usize {
        self.receipts.lock().unwrap().len()
    }
}

impl Bank {
    pub async fn charge(&self, key: Uuid, card: &str, cents: u64) -> Result<Verdict> {
        let verdict = match card {
            "empty" => Verdict::Declined,
            _ => Verdict::Charged { receipt: format!("{cents} cents under {key}") },
        };
        self.0.lock().unwrap().push((key, verdict.clone()));
        if card == "slow" { Err(ErrorGatewayTimeout("the bank did not answer")) } else { Ok(verdict) }
    }

    pub async fn find(&self, key: Uuid) -> Result<Option<Verdict>> {
        Ok(self.0.lock().unwrap().iter().find(|(known, _)| *known == key).map(|(_, verdict)| verdict.clone()))
    }

    #[cfg(test)]
    pub fn charges(&self) -> usize {
        self.0.lock().unwrap().iter().filter(|(_, verdict)| matches!(verdict, Verdict::Charged { .. })).count()
    }
}
