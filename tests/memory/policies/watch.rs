//! Following a file on a real file system.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tempfile::TempDir;
use throttlex::{Event, PolicyLimiter, Request};

use crate::{clock, exhaust, policy};

/// Longer than a watcher takes to act on a change, when the machine is not busy.
const A_WHILE: Duration = Duration::from_millis(1_500);

struct Scene {
    folder: TempDir,
    limiter: PolicyLimiter,
    /// `Ok` for a reload, and the message for a refusal.
    events: Receiver<Result<(), String>>,
}

fn text(count: u64) -> String {
    format!("rule api {{ limit {count}/min }}\n")
}

impl Scene {
    /// `api.throttle` holds the policy in force, with a count of 1.
    fn new() -> Self {
        let (sender, events) = mpsc::channel();
        let hook = move |event: &Event<'_>| match event {
            Event::Reloaded => drop(sender.send(Ok(()))),
            Event::ReloadFailed { error } => {
                drop(sender.send(Err(error.diagnostics()[0].message().to_owned())))
            }
            _ => {}
        };
        let limiter = PolicyLimiter::builder(policy(&text(1))).clock(clock()).on_event(hook).build().unwrap();
        let scene = Self { folder: TempDir::new().unwrap(), limiter, events };
        fs::write(scene.file(), text(1)).unwrap();
        scene
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    fn file(&self) -> PathBuf {
        self.path("api.throttle")
    }

    fn next(&self) -> Result<(), String> {
        self.events.recv_timeout(Duration::from_secs(60)).expect("no event came")
    }

    /// A stalled test may let the watcher see a file between two steps of a save, so refusals can come first.
    #[track_caller]
    fn reloads_to(&self, text: &str) {
        while self.next().is_err() {}
        assert_eq!(self.limiter.policy(), policy(text));
    }

    #[track_caller]
    fn refuses(&self, cause: &str) {
        let before = self.limiter.policy();
        while !self.next().expect_err("it was loaded").contains(cause) {}
        assert_eq!(self.limiter.policy(), before);
    }
}

#[test]
fn every_way_of_saving_is_followed_and_usage_is_kept() {
    let scene = Scene::new();
    let (file, spare) = (scene.file(), scene.path("api.throttle~"));
    let _watcher = scene.limiter.watch(&file).unwrap();
    let saves: [&dyn Fn(String) -> std::io::Result<()>; 4] = [
        &|text| fs::write(&file, text),
        &|text| fs::write(&spare, text).and_then(|()| fs::rename(&spare, &file)),
        &|text| {
            fs::rename(&file, &spare)
                .and_then(|()| fs::write(&file, text))
                .and_then(|()| fs::remove_file(&spare))
        },
        // As a copy that keeps times does: neither the size nor the time changes.
        &|text| {
            let modified = file.metadata()?.modified()?;
            let mut opened = File::create(&file)?;
            opened.write_all(text.as_bytes()).and_then(|()| opened.set_modified(modified))
        },
    ];
    assert_eq!(exhaust(&scene.limiter, &Request::new()).0, 1);
    for (count, save) in (2..).zip(saves) {
        save(text(count)).unwrap();
        scene.reloads_to(&text(count));
        assert_eq!(exhaust(&scene.limiter, &Request::new()).0, 1);
    }
}

#[cfg(unix)]
#[test]
fn a_config_maps_swapped_links_are_followed() {
    use std::os::unix::fs::symlink;

    let scene = Scene::new();
    let publish = |version: u64| {
        let folder = format!("..version{version}");
        fs::create_dir(scene.path(&folder)).unwrap();
        fs::write(scene.path(&folder).join("mounted.throttle"), text(version)).unwrap();
        symlink(&folder, scene.path("..data_tmp")).unwrap();
        fs::rename(scene.path("..data_tmp"), scene.path("..data")).unwrap();
    };
    publish(1);
    symlink("..data/mounted.throttle", scene.path("mounted.throttle")).unwrap();
    let _watcher = scene.limiter.watch(scene.path("mounted.throttle")).unwrap();
    for version in 2..5 {
        publish(version);
        fs::remove_dir_all(scene.path(format!("..version{}", version - 1))).unwrap();
        scene.reloads_to(&text(version));
    }
}

#[test]
fn a_replaced_folder_is_followed() {
    let scene = Scene::new();
    let (folder, file) = (scene.path("config"), scene.path("config/api.throttle"));
    let deploy = |count| fs::create_dir(&folder).and_then(|()| fs::write(&file, text(count))).unwrap();
    deploy(1);
    let _watcher = scene.limiter.watch(&file).unwrap();
    fs::remove_dir_all(&folder).unwrap();
    scene.refuses("cannot read");
    deploy(2);
    scene.reloads_to(&text(2));
    fs::write(&file, text(3)).unwrap();
    scene.reloads_to(&text(3));
}

#[test]
fn a_bad_file_keeps_the_old_policy_until_it_is_mended() {
    let scene = Scene::new();
    let _watcher = scene.limiter.watch(scene.file()).unwrap();
    for (bad, cause) in [
        (&b"rule api { limit 5/secnd }"[..], "unknown unit `secnd`"),
        (b"", "the policy has no statements"),
        (b"rule api {\n    limit 5/min\n", "this block is never closed"),
        (b"rule api { limit 5/min; store other }", "unknown store `other`"),
        (b"\xff\xfe", "is not UTF-8 text"),
    ] {
        fs::write(scene.file(), bad).unwrap();
        scene.refuses(cause);
    }
    assert!(scene.events.recv_timeout(A_WHILE).is_err(), "a refusal was reported twice");
    // Going back to the policy in force is reported too, so that an alarm can end.
    fs::write(scene.file(), text(1)).unwrap();
    scene.reloads_to(&text(1));
}

#[cfg(target_os = "linux")]
#[test]
fn a_valid_first_half_waits_for_its_writer() {
    let scene = Scene::new();
    let _watcher = scene.limiter.watch(scene.file()).unwrap();
    for (count, made_anew) in [(2, false), (3, true)] {
        if made_anew {
            fs::remove_file(scene.file()).unwrap();
        }
        let (first, second) = (text(count), "rule login { limit 1/min }\n");
        let mut writer = File::create(scene.file()).unwrap();
        writer.write_all(first.as_bytes()).unwrap();
        scene.refuses("is still open for writing");
        writer.write_all(second.as_bytes()).unwrap();
        drop(writer);
        scene.reloads_to(&(first + second));
    }
}

/// Setting a file's time of modification is reported as a write, and no writer closes the file afterwards.
#[cfg(unix)]
#[test]
fn a_change_that_no_writer_closes_is_taken() {
    let scene = Scene::new();
    let (file, spare) = (scene.file(), scene.path("api.throttle.new"));
    let _watcher = scene.limiter.watch(&file).unwrap();
    for count in 2..4 {
        fs::write(&spare, text(count)).and_then(|()| fs::rename(&spare, &file)).unwrap();
        fs::read(&file).unwrap();
        File::open(&file).and_then(|reader| reader.set_modified(std::time::SystemTime::now())).unwrap();
        scene.reloads_to(&text(count));
    }
}

#[test]
fn an_edit_before_the_watch_is_not_missed() {
    let scene = Scene::new();
    fs::write(scene.file(), text(2)).unwrap();
    let _watcher = scene.limiter.watch(scene.file()).unwrap();
    scene.reloads_to(&text(2));
}

#[test]
fn nothing_happens_without_a_change_or_after_the_drop() {
    let scene = Scene::new();
    let watcher = scene.limiter.watch(scene.file()).unwrap();
    fs::write(scene.path("neighbour"), "x").unwrap();
    assert!(scene.events.recv_timeout(A_WHILE).is_err());
    drop(watcher);
    fs::write(scene.file(), text(2)).unwrap();
    assert!(scene.events.recv_timeout(A_WHILE).is_err());
}

#[test]
fn a_wrong_path_is_an_error_at_once() {
    let scene = Scene::new();
    let error = scene.limiter.watch(scene.path("typo.throttle")).unwrap_err().to_string();
    assert!(error.starts_with("cannot watch ") && error.contains("typo.throttle"), "{error}");
}
