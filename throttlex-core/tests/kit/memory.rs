//! The kit as the property tests of the algorithms and of `MemoryStore`.

use throttlex_core::testkit::{Kit, store_tests};
use throttlex_core::{
    Amendment, Charges, Few, Fit, MemoryStore, Mode, Outcome, Part, Receipt, Ruling, Store, StoreError,
    Verdict, async_trait,
};

store_tests!(|clock| async { MemoryStore::new().clock(clock) }, kit = Kit::new().cases(150));

/// Takes the short way wherever a limiter would.
struct ShortWay(MemoryStore);

#[async_trait]
impl Store for ShortWay {
    async fn decide(&self, charges: &Charges) -> Result<Verdict, StoreError> {
        if let (Mode::Check, [Part { scope, key, ban: None, charges }]) = (charges.mode, &charges.parts[..])
            && let [charge] = &charges[..]
            && (charge.cost_name, charge.up_to) == (None, 0)
            && charge.quota.limit().period.is_some()
            && let Some((fit, standing)) = self.0.check(scope, key, &charge.quota, charge.cost)
        {
            let taken = if fit == Fit::Now { charge.cost } else { 0 };
            let outcomes = Few::from_elem(Outcome { fit, standing, taken, ..Outcome::default() }, 1);
            return Ok(Few::from_elem(Ruling { banned_for: 0, outcomes }, 1));
        }
        self.0.decide(charges).await
    }

    async fn amend(&self, amendment: &Amendment) -> Result<Few<Receipt>, StoreError> {
        self.0.amend(amendment).await
    }
}

#[test]
fn the_short_way_gives_the_same_answers() {
    smol::block_on(Kit::new().cases(100).check(|clock| async { ShortWay(MemoryStore::new().clock(clock)) }));
}
