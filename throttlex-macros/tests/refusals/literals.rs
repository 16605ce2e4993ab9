use throttlex_macros::throttle;

#[throttle("50")]
async fn no_period() {}

#[throttle("100/300")]
async fn period_without_unit() {}

#[throttle("100-M")]
async fn dash_m() {}

#[throttle("100/M")]
async fn capital_m() {}

#[throttle("100/month")]
async fn month_not_fixed() {}

#[throttle("100/year")]
async fn year() {}

#[throttle("0,5/s")]
async fn decimal_comma() {}

#[throttle("2.5/s")]
async fn fraction() {}

#[throttle("10m/s")]
async fn small_m() {}

#[throttle("-1/s")]
async fn negative() {}

#[throttle("10/0s")]
async fn zero_period() {}

#[throttle("10/min slidng")]
async fn unknown_word() {}

#[throttle("10/min, 5/secnd")]
async fn unknown_unit() {}

#[throttle("10/min fixed burst 5")]
async fn burst_on_fixed() {}

#[throttle("10/s burst 0")]
async fn zero_burst() {}

#[throttle("0/s burst 5")]
async fn never_refills() {}

#[throttle("10/min, 20/min")]
async fn same_twice() {}

#[throttle("99999999999999999999/s")]
async fn count_too_large() {}

#[throttle("10/s burst 20,100/min")]
async fn burst_or_list() {}

#[throttle("1/366d burst 1M")]
async fn drains_too_slowly() {}

#[throttle("1/400d")]
async fn period_too_long() {}

#[throttle("")]
async fn empty() {}

#[throttle("10/s; lease 1s; ban 1h")]
async fn lease_with_ban() {}

#[throttle("10/s; per user")]
async fn policy_statement() {}

#[throttle("10/min slidng; ban soon")]
async fn two_mistakes() {}

// The functions are still there.
fn main() {
    drop(no_period());
}
