//! Following a key's bans and blocks.

use super::entry::{BANS, Shard};
use super::pass::Pass;
use super::unpacked::{Body, Kind, Unpacked};
use crate::time::Micros;

impl Pass<'_> {
    /// How long a key stays banned, once a ban of the length `starts` has begun.
    #[inline(always)]
    pub(super) fn banned_for(&mut self, shard: &mut Shard, starts: Micros) -> Micros {
        if starts == 0 && !shard.shared.has_bans() {
            return 0;
        }
        self.follow_bans(shard, starts)
    }

    #[inline(never)]
    fn follow_bans(&mut self, shard: &mut Shard, starts: Micros) -> Micros {
        let (address, has_evicted_bans) = (&{ self.address }, shard.shared.has_evicted_bans());
        let found = address.find_exact(shard, BANS);
        if found.is_none() && starts == 0 && !has_evicted_bans {
            return 0;
        }
        let known = found.as_ref().and_then(|(entry, _)| entry.denies_during());
        if let Some(ban) = known.filter(|ban| starts == 0 && ban.contains(&self.now)) {
            return ban.end - self.now;
        }
        let (now, stores) = (self.store.now(), self.stores);
        let mut left = |unpacked: &mut Unpacked| {
            self.approximate |= unpacked.is_approximate(now);
            let Body::Bans(bans) = &mut unpacked.body else { return 0 };
            bans.follow_clock(now);
            if starts > 0 {
                bans.earned.lengthen(now, starts);
            }
            bans.left(now)
        };
        if let Some((entry, shared)) = found {
            let unpacked = shared.unpacked_mut(entry);
            let banned_for = if stores { left(unpacked) } else { left(&mut unpacked.clone()) };
            entry.summarize_all(unpacked, now);
            return banned_for;
        }
        let mut unpacked = address.start(shard, Kind::Bans, now);
        let banned_for = left(&mut unpacked);
        if starts > 0 {
            address.put(shard, &self.store.room(address, now), unpacked, false);
            self.evicted += self.store.count_evictions(shard);
        }
        banned_for
    }
}
