//! Which of a name's addresses a call goes to, when some accept connections and yet fail.
//!
//! A retry or a probe is a *trial*: it tries the address that was used longest ago. If it succeeds, that address is
//! preferred from then on. A trial that fails changes nothing for other calls.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arc_swap::ArcSwapOption;
use tokio::time::Instant;

const MAX_RECENT: usize = 32;

/// The address that a connection reached.
pub struct Peer {
    pub address: IpAddr,
    /// The addresses that came after it in the dial. Those before it failed or were slow, so they are no alternative.
    pub untried: Box<[IpAddr]>,
}

#[derive(Clone, Debug, Default)]
pub enum AddressOrder {
    /// As the look-up gave them.
    #[default]
    Any,
    Preferring(IpAddr),
    /// These come after all others, and the last of them last.
    Avoiding(Vec<IpAddr>),
}

impl AddressOrder {
    pub fn sort(&self, addresses: &mut [IpAddr]) {
        addresses.sort_by_key(|&address| self.rank(address));
    }

    /// Whether a new dial in this order could be expected to reach no better address than `peer`.
    #[inline]
    pub fn accepts(&self, peer: &Peer) -> bool {
        matches!(self, Self::Any) || peer.untried.iter().all(|&other| self.rank(peer.address) <= self.rank(other))
    }

    pub fn is_trial(&self) -> bool {
        matches!(self, Self::Avoiding(_))
    }

    fn rank(&self, address: IpAddr) -> usize {
        match self {
            Self::Any => 0,
            Self::Preferring(preferred) => usize::from(address != *preferred),
            Self::Avoiding(avoided) => avoided.iter().position(|&it| it == address).map_or(0, |index| index + 1),
        }
    }
}

/// What all the workers have learnt of one destination's addresses.
#[derive(Debug, Default)]
pub struct AddressHistory {
    preferred: ArcSwapOption<IpAddr>,
    uses: Mutex<Uses>,
}

#[derive(Debug, Default)]
struct Uses {
    /// The latest is last. To keep the lock off the common path, ordinary calls count only on a new connection.
    recent: Vec<IpAddr>,
    /// The outage that was last probed, and the order that its probes share.
    probes: Option<(Instant, AddressOrder)>,
}

impl AddressHistory {
    #[inline]
    pub fn usual_order(&self) -> AddressOrder {
        self.preferred.load().as_deref().copied().map_or(AddressOrder::Any, AddressOrder::Preferring)
    }

    pub fn order_for_retry(&self) -> AddressOrder {
        AddressOrder::Avoiding(self.uses().recent.clone())
    }

    /// All the probes of one `outage` must succeed, so they must not be spread over good and bad addresses.
    pub fn order_for_probe(&self, outage: Instant) -> AddressOrder {
        let Uses { recent, probes } = &mut *self.uses();
        probes.take_if(|(probed, _)| *probed != outage);
        probes.get_or_insert_with(|| (outage, AddressOrder::Avoiding(recent.clone()))).1.clone()
    }

    pub fn note_use(&self, address: IpAddr) {
        let recent = &mut self.uses().recent;
        recent.retain(|&other| other != address);
        if recent.len() == MAX_RECENT {
            recent.remove(0);
        }
        recent.push(address);
    }

    fn uses(&self) -> MutexGuard<'_, Uses> {
        self.uses.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A trial that has been answered, and whose verdict is still to come.
pub struct Trial {
    pub history: Arc<AddressHistory>,
    pub address: IpAddr,
}

impl Trial {
    pub fn succeed(self) {
        self.history.preferred.store(Some(self.address.into()));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const ALL: [IpAddr; 3] = [ip(1), ip(2), ip(3)];

    const fn ip(last: u8) -> IpAddr {
        IpAddr::V4(std::net::Ipv4Addr::new(127, 0, 0, last))
    }

    fn dial(history: &AddressHistory, order: &AddressOrder) -> IpAddr {
        let mut addresses = ALL;
        order.sort(&mut addresses);
        history.note_use(addresses[0]);
        addresses[0]
    }

    #[test]
    fn retries_go_round_all_the_addresses_and_only_a_success_moves_other_calls() {
        let history = Arc::<AddressHistory>::default();
        assert_eq!(dial(&history, &history.usual_order()), ip(1));
        assert_eq!([(); 4].map(|()| dial(&history, &history.order_for_retry())), [ip(2), ip(3), ip(1), ip(2)]);
        assert_eq!(dial(&history, &history.usual_order()), ip(1));
        Trial { history: history.clone(), address: ip(3) }.succeed();
        assert_eq!(dial(&history, &history.usual_order()), ip(3));
    }

    #[test]
    fn the_probes_of_one_outage_go_to_one_address() {
        let (history, first) = (AddressHistory::default(), Instant::now());
        dial(&history, &history.usual_order());
        let outages = [first, first, first + Duration::from_secs(1)];
        assert_eq!(outages.map(|outage| dial(&history, &history.order_for_probe(outage))), [ip(2), ip(2), ip(3)]);
    }

    #[test]
    fn an_avoided_address_will_do_if_the_others_did_not_connect() {
        let order = AddressOrder::Avoiding(vec![ip(1)]);
        assert!(!order.accepts(&Peer { address: ip(1), untried: [ip(2)].into() }));
        assert!(order.accepts(&Peer { address: ip(1), untried: [].into() }));
    }
}
