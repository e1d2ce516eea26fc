//! Getting a batch to Redis and its replies back, on a link that is replaced when it fails.

use std::sync::Arc;

use redis::Value;
use tokio::sync::{Mutex, oneshot};
use tokio::time::Instant;

use super::batch::{Batch, Operation};
use super::builder::Settings;
use super::link::Link;
use super::topology::Node;
use crate::store::{StorageKey, StoreError, until};

pub(super) type Reply = Result<Value, StoreError>;
/// Operations, and where their replies go.
pub(super) type Parcel = (Vec<(StorageKey, Operation)>, Vec<oneshot::Sender<Reply>>);

pub(super) struct Courier {
    pub(super) settings: Arc<Settings>,
    /// One node of a cluster, in place of what the settings name.
    pub(super) node: Option<Node>,
    link: Mutex<Option<Arc<Link>>>,
}

impl Courier {
    pub(super) fn new(settings: Arc<Settings>, node: Option<Node>) -> Self {
        Self { settings, node, link: Mutex::new(None) }
    }

    /// Gives every operation its reply by the deadline.
    pub(super) async fn deliver(&self, (operations, senders): Parcel, deadline: Instant, was_sent: bool) {
        let mut result = self.send(&operations, deadline).await;
        let is_uncertain = result.as_ref().is_err_and(StoreError::may_have_written);
        // Once more on a new link, because one that was closed while idle fails only on use.
        if is_uncertain {
            result = self.send(&operations, deadline).await;
        }
        match result {
            Ok(replies) => senders.into_iter().zip(replies).for_each(|(sender, reply)| _ = sender.send(reply)),
            Err(error) => {
                let error = if was_sent || is_uncertain { error.after_resend() } else { error };
                senders.into_iter().for_each(|sender| _ = sender.send(Err(error.clone())));
            }
        }
    }

    /// One try, with a reply for each operation.
    pub(super) async fn send(
        &self,
        operations: &[(StorageKey, Operation)],
        deadline: Instant,
    ) -> Result<Vec<Reply>, StoreError> {
        if Instant::now() >= deadline {
            return Err(StoreError::timed_out());
        }
        let link = until(deadline, self.link()).await?;
        let batch = Batch { operations, settings: &self.settings, has_ifeq: link.has_ifeq };
        let replies = until(deadline, link.send(&batch)).await.inspect_err(|_| link.discard())?;
        let replies: Vec<Reply> = batch.results(replies).collect();
        // A primary that has lost its replicas may have been replaced by one of them.
        if replies.iter().any(Result::is_err) {
            link.discard();
        }
        Ok(replies)
    }

    pub(super) async fn link(&self) -> Result<Arc<Link>, StoreError> {
        let mut current = self.link.lock().await;
        current.take_if(|link| link.is_discarded());
        if let Some(link) = &*current {
            return Ok(Arc::clone(link));
        }
        let link = Box::pin(Link::open(&self.settings, self.node.as_ref())).await?;
        Ok(Arc::clone(current.insert(Arc::new(link))))
    }
}
