//! What an answer's status says about a retry.

use crate::machine::Said;

/// `invites_retry` is for what says so beside the status: `Retry-After`, or an upload that broke off.
pub(crate) fn said(status: u16, invites_retry: bool, has_derived_key: bool) -> Said {
    match status {
        ..=399 => Said::Yes,
        502 | 504 => Said::Unsure,
        // A plain 500 invites a retry on purpose: it must be possible once the database is back.
        500.. => Said::Failed,
        402 if has_derived_key => Said::Declined { invites_retry },
        401 | 429 => Said::Later,
        _ if invites_retry => Said::Later,
        403 | 408 | 409 | 423 | 425 => Said::NotNow,
        _ if has_derived_key => Said::Wrong,
        _ => Said::No,
    }
}

/// Whether the key is looked up after an extractor's refusal. A caller who is shut out learns nothing,
/// and one who is told to come back will.
pub(crate) fn may_hide_an_answer(status: u16, invites_retry: bool) -> bool {
    matches!(said(status, invites_retry, false), Said::No | Said::NotNow) && status != 403
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statuses_with(wanted: Said, invites_retry: bool, has_derived_key: bool) -> Vec<u16> {
        (100..600).filter(|&status| said(status, invites_retry, has_derived_key) == wanted).collect()
    }

    #[test]
    fn only_some_statuses_invite_a_retry() {
        assert_eq!(statuses_with(Said::Later, false, false), [401, 429]);
        assert_eq!(statuses_with(Said::NotNow, false, false), [403, 408, 409, 423, 425]);
        assert_eq!(
            statuses_with(Said::Failed, false, false),
            Vec::from_iter([500, 501, 503].into_iter().chain(505..600))
        );
        assert_eq!(statuses_with(Said::Unsure, true, false), [502, 504]);
    }

    #[test]
    fn no_client_error_is_final_under_a_derived_key_or_with_retry_after() {
        assert!(statuses_with(Said::No, false, true).is_empty() && statuses_with(Said::No, true, false).is_empty());
        assert_eq!(statuses_with(Said::Yes, true, true), Vec::from_iter(100..400));
        assert_eq!(statuses_with(Said::Declined { invites_retry: false }, false, true), [402]);
    }
}
