//! `raben bench`, `report`, `explain`, `predict`, `tune` and `doctor`.

use crate::common::job::{finish, raben};
use crate::common::{reference_of, scramble};
use raben::op::Sum;
use raben::transport::rendezvous::{Seat, unique_name};
use raben::{Settings, Tuning};
use serde_json::Value;
use std::path::PathBuf;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");

/// A directory to work in, with copies of the files that releases have written.
struct Place(PathBuf);

impl Place {
    fn new() -> Self {
        let place = Self(std::env::temp_dir().join(unique_name().unwrap()));
        std::fs::create_dir(&place.0).unwrap();
        for file in std::fs::read_dir(STORED).unwrap().flatten() {
            std::fs::copy(file.path(), place.0.join(file.file_name())).unwrap();
        }
        place
    }

    fn run(&self, arguments: &str) -> String {
        let job = finish(raben(arguments).current_dir(&self.0));
        assert_eq!((job.status, &*job.stderr), (Some(0), ""), "{arguments}");
        job.stdout
    }

    fn refusal(&self, arguments: &str) -> String {
        let job = finish(raben(arguments).current_dir(&self.0));
        assert!(matches!(job.status, Some(1 | 2)) && job.stdout.is_empty(), "{arguments}: {job:?}");
        job.stderr
    }

    fn rows(&self, arguments: &str) -> Vec<Value> {
        let results: Value =
            serde_json::from_str(&self.run(&format!("{arguments} --format json"))).unwrap();
        results["rows"].as_array().unwrap().clone()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.join(name)).unwrap()
    }

    fn edit(&self, from: &str, to: &str, change: impl Fn(String) -> String) {
        std::fs::write(self.0.join(to), change(self.read(from))).unwrap();
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).unwrap();
    }
}

#[test]
fn the_bench_has_a_row_for_every_combination() {
    let place = Place::new();
    let rows = place
        .rows("bench reduce -n 2,3 --transport shm,tcp --algorithm all --sizes 0,10K --samples 1");
    assert_eq!(rows.len(), 2 * 2 * 6 * 2);
    assert!(rows.iter().all(|row| (row["algorithm"] == "auto") == row["chosen"].is_string()));
    assert_eq!(place.rows("bench all -n 3 --sizes 1000 --samples 1").len(), 19);
    let table = place.run("bench allreduce -n 2 --form all --sizes 4K --samples 1");
    let headings: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(headings[..6], ["bytes", "blocking", "started", "scoped", "planned", "awaited"]);
    assert!(headings.ends_with(&["overlap"]), "{table}");
}

#[test]
fn the_bench_checks_every_type_and_operator() {
    let place = Place::new();
    let cases = [
        (
            "u8,u16,u32,u64,i8,i16,i32,i64",
            "sum,product,min,max,bit-and,bit-or,bit-xor,and,or,xor",
            80,
        ),
        ("f16,bf16,f32,f64", "sum,product,min,max,mean", 20),
        ("i16,f64", "min-loc,max-loc", 4),
        ("complex-f32,complex-f64", "sum,product,mean", 6),
        ("bool", "and,or,xor", 3),
    ];
    for (types, operators, count) in cases {
        assert_eq!(
            place
                .rows(&format!(
                    "bench scan -n 3 --sizes 3K --samples 1 --type {types} --op {operators}"
                ))
                .len(),
            count
        );
    }
}

#[test]
fn under_a_launcher_the_bench_is_one_of_the_ranks() {
    let csv = Place::new().run(&format!(
        "run -n 3 {} bench barrier --samples 1 --format csv",
        env!("CARGO_BIN_EXE_raben")
    ));
    assert!(csv.lines().count() == 2 && csv.contains("\nbarrier,3,1,shm,"), "{csv}");
}

#[test]
fn saving_follows_a_link_to_a_file_that_is_not_there_yet() {
    let place = Place::new();
    std::os::unix::fs::symlink("today.json", place.0.join("latest.json")).unwrap();
    place.run("bench barrier -n 2 --samples 1 --save latest.json");
    assert!(place.read("today.json").contains("barrier"));
}

#[test]
fn no_file_is_lost_to_an_output() {
    let place = Place::new();
    let stored = place.read("results-1.json");
    assert!(place.refusal("report results-1.json --report ./results-1.json").contains("twice"));
    assert!(place.refusal("report results-1.json --report new --save new").contains("twice"));
    std::fs::create_dir(place.0.join("up")).unwrap();
    for arguments in [
        "report results-1.json --report up/../new --save new",
        "bench barrier --tuning tuning-1.toml --save tuning-1.toml",
        "explain barrier --tuning tuning-1.toml --svg tuning-1.toml",
    ] {
        assert!(place.refusal(arguments).contains("twice"), "{arguments}");
    }
    assert!(place.refusal("tune -o results-1.json").contains("will not write over"));

    std::fs::write(place.0.join("log"), "earlier\n").unwrap();
    let log = std::fs::File::options().append(true).open(place.0.join("log")).unwrap();
    finish(raben("report results-1.json --plot /dev/stdout").current_dir(&place.0).stdout(log));
    assert!(place.read("log").starts_with("earlier\n") && place.read("log").contains("<svg"));

    // No file may grow past 512 bytes, which is like a disk that fills.
    std::fs::write(place.0.join("page.html"), "old").unwrap();
    std::os::unix::fs::symlink("page.html", place.0.join("link")).unwrap();
    let script =
        "trap '' XFSZ; ulimit -f 1; exec \"$0\" report results-1.json --report link --save new";
    let mut full = std::process::Command::new("sh");
    full.args(["-c", script, env!("CARGO_BIN_EXE_raben")]).current_dir(&place.0);
    assert!(!full.output().unwrap().status.success());
    assert_eq!([place.read("results-1.json"), place.read("page.html")], [stored, "old".into()]);
    assert!(!place.0.join("new").exists());
}

#[test]
fn explain_goes_by_the_settings_that_a_job_would() {
    let mut command = raben("explain allreduce");
    let job = finish(command.envs([("RABEN_ALGORITHM", "ring"), ("RABEN_TRANSPORT", "tcp")]));
    assert!(job.stdout.contains("4 ranks: ring") && job.stdout.contains("with TCP"), "{job:?}");
}

#[test]
fn a_stored_run_opens_and_its_text_stays_text() {
    let place = Place::new();
    let stored: Value = serde_json::from_str(&place.read("results-1.json")).unwrap();
    assert_eq!(&place.rows("report results-1.json"), stored["rows"].as_array().unwrap());

    place.edit("results-1.json", "<b>&.json", |text| {
        format!("\u{feff}{}", text.replace("AMD", "<script>").replace('\n', "\r\n"))
    });
    assert!(place.run("report results-1.json <b>&.json --report page.html").contains("(1.00x)"));
    let page = place.read("page.html");
    assert!(
        page.contains("&lt;script&gt;")
            && page.contains("&lt;b&gt;&amp;.json")
            && !page.contains("<script")
            && !page.contains("src=")
    );
    place.run("report results-1.json --report page.html");
    assert_eq!(place.read("page.html").matches("<svg").count(), 2);
}

#[test]
fn a_time_that_is_lost_in_noise_is_marked_and_does_not_win() {
    let place = Place::new();
    place.edit("results-1.json", "lost.json", |text| {
        let mut results: Value = serde_json::from_str(&text).unwrap();
        for row in results["rows"].as_array_mut().unwrap() {
            if row["algorithm"] == "ring" {
                (row["median_us"], row["low_us"]) = (0.001.into(), 0.001.into());
            }
        }
        results.to_string()
    });
    assert!(place.run("report lost.json").contains("lost in noise"));
    assert!(!place.run("report lost.json --format csv").contains(",ring,measured"));
    assert!(place.run("report results-1.json lost.json --format csv").contains(",0.001,\n"));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let place = Place::new();
    place.edit("results-1.json", "formula.json", |text| text.replace("\"ring\"", "\"=1+1\""));
    place.edit("results-1.json", "later.json", |text| {
        text.replace("\"version\": 1", "\"version\": 9")
    });
    place.edit("results-1.json", "short.json", |text| text[..900].into());
    place.edit("tuning-1.toml", "ring.toml", |text| text.replace("rabenseifner", "ring"));
    place.edit("tuning-1.toml", "later.toml", |text| text.replace("version = 1", "version = 9"));
    place.edit("tuning-1.toml", "typo.toml", |text| text.replace("ranks", "rank"));
    let cases = [
        ("bench allreduce --sizes 8,900T", "of memory, and this host has"),
        ("bench allreduce --sizes 4X", "expected a size such as"),
        ("bench alreduce", "`alreduce` is not a collective: expected allreduce,"),
        ("bench reduce --algorithm ring", "`ring` is not an algorithm of reduce"),
        ("bench reduce --type u8 --op mean", "`mean` is not an operator on u8"),
        ("bench reduce --report nowhere/page.html", "cannot write `nowhere/page.html`"),
        ("report formula.json", "\"=1+1\" is not a name"),
        ("report later.json", "it has version 9"),
        ("report short.json", "EOF while parsing"),
        (
            "run --tuning ring.toml true",
            "line 4: \"ring\" is not an algorithm of allreduce that keeps",
        ),
        ("explain allreduce --tuning later.toml", "it has version 9"),
        ("bench allreduce --tuning typo.toml", "unknown field `rank`"),
        ("explain reduce -n 3 --root 3", "the ranks are 0 to 2"),
    ];
    for (arguments, cause) in cases {
        let refusal = place.refusal(arguments);
        assert!(refusal.contains(cause), "{arguments}: {refusal}");
    }
}

#[test]
fn a_bench_on_cuda_runs_or_names_the_missing_driver() {
    let arguments = ["bench", "barrier", "-n", "2", "--samples", "1", "--memory", "cuda"];
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_raben")).args(arguments).output();
    let std::process::Output { status, stdout, stderr } = output.unwrap();
    let (text, expected) = match status.code() {
        Some(0) => (stdout, "in cuda memory"),
        _ => (stderr, "CUDA driver"),
    };
    assert!(status.code() != Some(101) && String::from_utf8(text).unwrap().contains(expected));
}

#[test]
fn explain_shows_the_schedule_its_costs_and_the_proof() {
    let place = Place::new();
    let text =
        place.run("explain allreduce -n 4 --count 1024 --algorithm rabenseifner --svg steps.svg");
    let expected = [
        "rank 1: @0 + input[512..1024] -> output[512..1024]",
        "6 KiB   6 KiB",
        "exactly the reduction tree",
    ];
    assert!(expected.iter().all(|part| text.contains(part)), "{text}");
    assert_eq!(place.read("steps.svg").matches("marker-end").count(), 4 * 4);
    for collective in [
        "barrier",
        "exscan",
        "gatherv",
        "allgatherv",
        "alltoall",
        "reduce-scatter",
        "neighbor-alltoall",
    ] {
        assert!(
            place
                .run(&format!("explain {collective} -n 7 --per-host 3 --count 1G"))
                .contains("The checker proves")
        );
    }
}

#[test]
fn predictions_say_what_they_are_and_follow_the_flags() {
    let place = Place::new();
    let time = |rate: &str| {
        place.rows(&format!("predict allreduce -n 64 --per-host 8 --algorithm auto --sizes 1G --link-bandwidth {rate}"))[0]["median_us"].as_f64().unwrap()
    };
    assert!((1.95..2.05).contains(&(time("0.5") / time("1"))));
    let text = place.run("predict reduce -n 4096 --per-host 128 --sizes 1K --fit results-1.json");
    assert!(text.contains("PREDICTED") && text.contains("% in the median"), "{text}");
}

#[test]
fn tuning_is_followed_and_changes_no_bits() {
    let place = Place::new();
    let chosen = |flags: &str| {
        Vec::from_iter(
            place
                .rows(&format!("bench allreduce -n 3 --sizes 8,4K --samples 1 {flags}"))
                .iter()
                .map(|row| row["chosen"].clone()),
        )
    };
    assert_eq!(chosen("--tuning tuning-1.toml"), ["rabenseifner", "recursive-doubling"]);
    place.run("tune allreduce,barrier -n 3 --sizes 8,64K --samples 1");
    place.run("tune barrier -n 2,3 --samples 1");
    assert_eq!(Tuning::read(place.0.join("raben-tuning.toml")).unwrap().rules().len(), 3);

    let tuned = Settings::default().tuning(Tuning::read(place.0.join("tuning-1.toml")).unwrap());
    for len in [3, 5000] {
        let inputs: Vec<Vec<_>> = (0..3)
            .map(|rank| (0..len).map(|at| scramble(rank * len + at) as f32).collect())
            .collect();
        let sums = tuned.threads(3, |mut world| {
            world.run(raben::call::Allreduce::in_place(inputs[world.rank()].clone(), Sum))
        });
        assert!(sums == Ok(vec![reference_of(&inputs, |a, b| a + b); 3]));
    }
    let join = |(mut seat, settings): (Seat, Settings)| {
        std::thread::spawn(move || settings.join(&mut seat).unwrap_err().to_string())
    };
    let ranks: Vec<_> =
        Seat::table(2).into_iter().zip([Settings::default(), tuned]).map(join).collect();
    assert!(ranks.into_iter().all(|rank| rank.join().unwrap()
        == "rank 1 could not join: its tuning, or its `fabric` setting, is not that of rank 0"));
}

#[test]
fn the_doctor_finds_this_machine_well() {
    let text = Place::new().run("doctor");
    assert!(
        ["Vectors", "Interfaces", "Launcher     none", "tcp, 1 MiB: right", "has passed"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}
