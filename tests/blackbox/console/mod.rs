//! The web console, in headless Chromium.

mod messages;
mod overview;
mod sessions;

use crate::support::*;

fn open(site: &Site) -> Browser {
    let browser = Browser::start();
    browser.visit(&site.console().link);
    browser.wait_for("#flow", &["intake", "listening"]);
    browser
}
