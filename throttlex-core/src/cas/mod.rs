//! A store made of two methods over bytes: load, and compare-and-swap.
