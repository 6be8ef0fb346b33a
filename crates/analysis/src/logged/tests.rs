use gpuacct_units::period::Window;

use super::*;

fn seconds(start_s: i64, end_s: i64) -> Window {
    Window { start_ms: start_s * 1000, end_ms: end_s * 1000 }
}

/// A track in a run of 1,000 s, from pairs of a second and a count.
fn track(experiment: usize, readings: impl IntoIterator<Item = (i64, i64)>) -> Track {
    let mut track = Track::new(experiment, seconds(0, 1000));
    for (time_s, count) in readings {
        track.push(Reading { time_ms: time_s * 1000, count: count as f64 });
    }
    track
}

/// A reading every ten seconds, of a counter that rises by two each second.
fn steady(start_s: i64, end_s: i64, first: i64) -> impl Iterator<Item = (i64, i64)> {
    (start_s..=end_s).step_by(10).map(move |time_s| (time_s, first + 2 * (time_s - start_s)))
}

#[test]
fn only_the_rise_inside_the_run_counts() {
    let joined = join(&[track(0, steady(-500, 1500, 70_000))]).unwrap();
    assert_eq!((joined.count, joined.logged_ms()), (2000.0, 1_000_000));
    assert_eq!(join(&[track(0, steady(1000, 1500, 0))]), Err(Doubt::NoRise));
}

#[test]
fn ranks_count_once_and_one_that_lasts_longer_adds_its_rest() {
    let sparse = steady(0, 900, 0).step_by(5).map(|(time_s, count)| (time_s + 2, count));
    let joined = join(&[track(0, steady(0, 500, 0)), track(1, sparse)]).unwrap();
    assert_eq!((joined.count, joined.repeated, joined.echoes), (1800.0, 0.0, 1));
}

#[test]
fn work_that_is_done_again_counts_once() {
    let in_one_file = [track(0, steady(0, 400, 0).chain(steady(500, 900, 600)))];
    let in_two = [track(0, steady(0, 400, 0)), track(1, steady(500, 900, 600))];
    for tracks in [&in_one_file[..], &in_two[..]] {
        let joined = join(tracks).unwrap();
        assert_eq!((joined.count, joined.repeated), (1400.0, 200.0));
        assert_eq!(joined.per_second_in(seconds(410, 490)), None);
        assert_eq!(joined.per_second_in(seconds(450, 550)), Some(2.0));
    }
}

#[test]
fn a_jump_to_a_checkpoint_is_no_work_but_a_long_silence_is() {
    let resumed = join(&[track(0, steady(0, 0, 0).chain(steady(100, 600, 50_000)))]).unwrap();
    assert_eq!((resumed.count, resumed.jumped), (1000.0, 50_000.0));
    let silent = join(&[track(0, steady(0, 100, 0).chain(steady(900, 1000, 1800)))]).unwrap();
    assert_eq!((silent.count, silent.jumped), (2000.0, 0.0));
}

#[test]
fn what_is_not_one_counter_gives_no_number() {
    let slower = steady(0, 500, 0).map(|(time_s, count)| (time_s, count / 2));
    let concurrent = [track(0, steady(0, 900, 0)), track(0, slower)];
    assert_eq!(join(&concurrent), Err(Doubt::Unrelated(0, 1)));
    let in_turn = [track(0, steady(0, 400, 0)), track(1, steady(500, 600, 0))];
    assert_eq!(join(&in_turn), Err(Doubt::Unrelated(0, 1)));
    let epochs = (0..3).flat_map(|epoch| steady(epoch * 300, epoch * 300 + 290, 0));
    assert_eq!(join(&[track(0, epochs)]), Err(Doubt::StartsAgain));
    assert_eq!(join(&[track(0, (0..99).map(|at| (at, at % 3)))]), Err(Doubt::NotATotal(0)));
}

#[test]
fn a_million_readings_are_thinned_without_loss() {
    let mut track = Track::new(0, seconds(0, 1000));
    for time_ms in 0..=1_000_000 {
        let count = if time_ms <= 600_000 { time_ms } else { time_ms - 1001 };
        track.push(Reading { time_ms, count: count as f64 });
    }
    let joined = join(&[track]).unwrap();
    assert_eq!((joined.count, joined.repeated), (998_999.0, 1000.0));
}

#[test]
fn steps_that_are_written_in_batches_are_no_jumps() {
    let batches = (1..=5000).map(|step| (19 * (1 + (step - 1) / 100), step));
    let joined = join(&[track(0, batches.chain([(990, 5001)]))]).unwrap();
    assert_eq!((joined.count, joined.jumped), (5000.0, 0.0));
}
