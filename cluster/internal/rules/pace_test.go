package rules

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

const mib = 1 << 20

// chaseOf is a member that has been measured for a whole window. Its figures are in MiB.
func chaseOf(member catalog.MemberID, left, intake, growth float64) Chase {
	return Chase{Member: member, Left: int64(left * mib), Intake: intake * mib, Growth: growth * mib, Span: ChaseWindow}
}

func tellPace(p Pace) string {
	if p.For == "" {
		return "none"
	}
	return fmt.Sprintf("%g for %s", p.Rate/mib, p.For)
}

func TestWhenAPaceBegins(t *testing.T) {
	justSeen, live := chaseOf("d", 100, 8, 8), chaseOf("d", 100, 8, 8)
	justSeen.Span = ChaseWindow / 2
	live.Live = true
	for _, row := range []struct {
		sentence string
		canLose  int
		menders  []Chase
		want     string
	}{
		{"producers get half of what a member takes in", 0, []Chase{chaseOf("d", 100, 8, 8)}, "4 for d"},
		{"also if it loses ground", 0, []Chase{chaseOf("d", 100, 8, 32)}, "4 for d"},
		{"or gains very little", 0, []Chase{chaseOf("d", 100, 8, 7)}, "4 for d"},
		{"unless that is enough", 0, []Chase{chaseOf("d", 2, 8, 7)}, "none"},
		{"a good gain needs no help", 0, []Chase{chaseOf("d", 100, 8, 6)}, "none"},
		{"nor does a member on the live stream", 0, []Chase{live}, "none"},
		{"with a voter to spare there is no hurry", 1, []Chase{chaseOf("d", 100, 8, 8)}, "none"},
		{"a moment's measurement decides nothing", 0, []Chase{justSeen}, "none"},
		{"a stuck member is beyond help", 0, []Chase{chaseOf("d", 100, 0, 8)}, "none"},
		{"and so is one that is far too slow", 0, []Chase{chaseOf("d", 100, 8, 33)}, "none"},
		{"a light load is not to blame for a trickle", 0, []Chase{chaseOf("d", 100, 0.1, 0.1)}, "none"},
		{"of two, the one that is done sooner", 0, []Chase{chaseOf("d", 100, 8, 8), chaseOf("e", 50, 6, 8)}, "3 for e"},
		{"neither, if one does well", 0, []Chase{chaseOf("d", 100, 8, 8), chaseOf("e", 500, 16, 8)}, "none"},
	} {
		pace := NextPace(Pace{}, PaceInput{Now: time.Unix(1, 0), CanLose: row.canLose, Menders: row.menders})
		expectRow(t, row.sentence, tellPace(pace), row.want)
	}
}

// race plays a catch-up against producers, a look at a time. Its figures are in MiB.
type race struct {
	left, demand float64
	// intake is what the member can take in at a second of the race, while producers add so much.
	intake func(second, growth float64) float64
}

type raceResult struct {
	seconds, pacedSeconds float64
	slowest               float64 // the least that producers added in a second
}

func (r race) run(limit float64) raceResult {
	const step = 0.5
	result := raceResult{slowest: r.demand}
	member := api.PlaneReport{}
	leader := api.PlaneReport{Bytes: int64(r.left * mib)}
	chase, pace := Chase{Member: "d"}, Pace{}
	for ; result.seconds < limit && member.Bytes < leader.Bytes; result.seconds += step {
		growth := r.demand
		if pace.For != "" {
			growth = min(growth, pace.Rate/mib)
			result.pacedSeconds += step
			result.slowest = min(result.slowest, growth)
		}
		leader.Written += int64(growth * step * mib)
		leader.Bytes += int64(growth * step * mib)
		member.Written += int64(r.intake(result.seconds, growth) * step * mib)
		member.Bytes = member.Written

		now := time.Unix(1, 0).Add(time.Duration(result.seconds * float64(time.Second)))
		chase = chase.Observe(now, member, leader)
		pace = NextPace(pace, PaceInput{Now: now, Menders: []Chase{chase}, Held: growth < r.demand})
	}
	return result
}

func TestAPaceLetsAMemberFinishOrElseEnds(t *testing.T) {
	const limit = 3600
	for _, row := range []struct {
		sentence          string
		intake            func(second, growth float64) float64
		within, mostPaced float64 // seconds
	}{
		{"a link as fast as the producers", func(_, _ float64) float64 { return 80 }, 30, 30},
		{"a link that they share", func(_, growth float64) float64 { return 120 - growth }, 30, 30},
		{"a link of a quarter of their speed", func(_, _ float64) float64 { return 20 }, 120, 120},
		{"a source that turns slow", func(second, _ float64) float64 { return 30 + 50*oneIf(second < 5) }, 80, 80},
		{"a fast link", func(_, _ float64) float64 { return 160 }, 15, 0},
		{"a trickle", func(_, _ float64) float64 { return 1 }, limit, 0},
		{"a disk that hangs midway", func(second, _ float64) float64 { return 80 * oneIf(second < 5) }, limit, 6},
		{"or only for a while", func(second, _ float64) float64 { return 80 * oneIf(second < 5 || second > 8) }, 60, 60},
		{"a limit on history that no pace lifts", func(_, growth float64) float64 { return growth + 0.1 }, limit, 60},
	} {
		got := race{left: 1000, demand: 80, intake: row.intake}.run(limit)
		if got.seconds > row.within || got.pacedSeconds > row.mostPaced || got.slowest < 80*leastPace {
			t.Errorf("%s: %+v", row.sentence, got)
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func TestWhenAPaceEnds(t *testing.T) {
	began := time.Unix(1, 0)
	start := NextPace(Pace{}, PaceInput{Now: began, Menders: []Chase{chaseOf("d", 100, 8, 8)}})
	gaining, live := []Chase{chaseOf("d", 100, 10, 4)}, []Chase{chaseOf("d", 0, 4, 4)}
	live[0].Live = true
	level, clearing := []Chase{chaseOf("d", 100, 4, 4)}, []Chase{chaseOf("d", 100, 4, 4)}
	clearing[0].Clearing = 2 * mib
	for _, row := range []struct {
		sentence string
		in       PaceInput
		seconds  int
		want     string
	}{
		{"it follows the member's intake", PaceInput{Menders: gaining, Held: true}, 60, "5 for d"},
		{"until there is a voter to spare", PaceInput{Menders: gaining, Held: true, CanLose: 1}, 1, "none"},
		{"or the member is done, or gone", PaceInput{Held: true}, 1, "none"},
		{"or the producers have calmed down", PaceInput{Menders: gaining}, 3, "none"},
		{"a member that stops gaining is given a moment", PaceInput{Menders: level, Held: true}, 4, "2 for d"},
		{"and no more", PaceInput{Menders: level, Held: true}, 5, "none"},
		{"unless a backlog is clearing", PaceInput{Menders: clearing, Held: true}, 9, "2 for d"},
		{"a stuck one gets none", PaceInput{Menders: []Chase{chaseOf("d", 100, 0, 4)}, Held: true}, 1, "none"},
		{"it stays as it is for a promotion", PaceInput{Menders: live, Held: true}, 5, "4 for d"},
		{"but not for one that does not come", PaceInput{Menders: live, Held: true}, 60, "none"},
	} {
		pace := start
		for second := range row.seconds {
			row.in.Now = began.Add(time.Duration(second+1) * time.Second)
			pace = NextPace(pace, row.in)
		}
		expectRow(t, row.sentence, tellPace(pace), row.want)
	}
}

// The member is on the stream, but does not count as live until it has kept up for a while.
func TestAMemberThatHasAllThatThereIsKeepsItsPace(t *testing.T) {
	now := time.Unix(1, 0)
	pace := NextPace(Pace{}, PaceInput{Now: now, Menders: []Chase{chaseOf("d", 100, 8, 8)}})
	for range 10 {
		now = now.Add(time.Second)
		added := 0.99 * pace.Rate / mib // producers never meet the rate exactly
		pace = NextPace(pace, PaceInput{Now: now, Menders: []Chase{chaseOf("d", 0, added, added)}, Held: true})
	}
	expectRow(t, "after ten seconds", tellPace(pace), "4 for d")
}

// The member falls behind whenever producers are let go, and something else keeps it from ever being done.
func TestProducersAreNotSlowedOverAndOverForAPromotionThatNeverComes(t *testing.T) {
	const hour = 3600
	pace, paced := Pace{}, 0
	for second := range int64(hour) {
		chase := chaseOf("d", 16, 8, 16)
		if pace.For != "" {
			chase = chaseOf("d", 0, 4, 4)
			paced++
		}
		pace = NextPace(pace, PaceInput{Now: time.Unix(second+1, 0), Menders: []Chase{chase}, Held: true})
	}
	if paced > hour/10 {
		t.Errorf("producers were slowed for %d seconds of an hour", paced)
	}
}

func TestBusyProducersShareWhatLightOnesLeave(t *testing.T) {
	const rate = 100
	for _, row := range []struct {
		sentence string
		wants    []float64
		want     string
	}{
		{"one gets it all", []float64{500}, "100"},
		{"a light one keeps its own", []float64{500, 10}, "90"},
		{"equals get equal parts", []float64{40, 40, 40, 40, 40}, "20"},
		{"and so do those that want more than that", []float64{500, 60, 10, 10}, "40"},
	} {
		expectRow(t, row.sentence, fmt.Sprintf("%.0f", shareAfter(40, rate, row.wants)), row.want)
	}
	many := slices.Repeat([]float64{4}, 50)
	expectRow(t, "many are held from the second look on", shareAfter(2, rate, many), "2")
	unheld := Traffic{Growth: 1000, Busiest: 950, Producers: 2}
	expectRow(t, "one that cannot be held costs the others no more", NextShare(rate, 50, unheld), "50")
	expectRow(t, "a moment in which all wait does not let them go", NextShare(rate, 20, Traffic{Producers: 5}), "30")
	expectRow(t, "without a pace there is no share", NextShare(0, 50, unheld), "0")
}

func shareAfter(looks int, rate float64, wants []float64) (share float64) {
	var traffic Traffic
	for range looks {
		share = NextShare(rate, share, traffic)
		traffic = Traffic{Producers: len(wants), Busiest: min(slices.Max(wants), share)}
		for _, wanted := range wants {
			traffic.Growth += min(wanted, share)
		}
	}
	return share
}

func TestAChaseIsMeasuredByWhatIsWritten(t *testing.T) {
	var c Chase
	observe := func(second, member, leader int64) string {
		c = c.Observe(time.Unix(second, 0), api.PlaneReport{Written: member}, api.PlaneReport{Written: leader})
		return fmt.Sprintf("%g against %g over %v", c.Intake, c.Growth, c.Span)
	}
	expectRow(t, "one reading has no rate", observe(1, 100, 1000), "0 against 0 over 0s")
	expectRow(t, "two have", observe(2, 110, 1004), "10 against 4 over 1s")
	expectRow(t, "up to a window", observe(3, 140, 1008), "20 against 4 over 2s")
	expectRow(t, "which moves on", observe(4, 170, 1008), "30 against 2 over 2s")
	expectRow(t, "a restart begins afresh", observe(5, 10, 1012), "0 against 0 over 0s")
	expectRow(t, "and so does a long silence", observe(9, 20, 1016), "0 against 0 over 0s")
}

func TestAMemberThatIsAttachedButLateHasNotCaughtUp(t *testing.T) {
	m := scene{seats: "a b c", up: allWell}.members()
	tell := func(member catalog.MemberID, behind time.Duration) string {
		report := m.Reports[member].PlaneReport
		report.Behind = behind
		chase := Chase{}.Observe(time.Unix(1, 0), report, m.Reports["a"].PlaneReport)
		return fmt.Sprint(chase.Live, Dependable(m.Catalog, report))
	}
	expectRow(t, "in good time", tell("c", 0), "true true")
	expectRow(t, "late", tell("c", 5*time.Second), "false false")
}

func TestForWhomProducersMayBeSlowed(t *testing.T) {
	seats, change := seatsOf("a b c (d) (e)"), changeOf("+d -e")
	expectRow(t, "a newcomer", Mends(Chase{Member: "d"}, seats, change), "true")
	expectRow(t, "a voter that is back", Mends(Chase{Member: "c", Arriving: true}, seats, change), "true")
	expectRow(t, "not one that is too slow", Mends(Chase{Member: "c"}, seats, change), "false")
	expectRow(t, "nor one on its way out", Mends(Chase{Member: "e", Arriving: true}, seats, change), "false")
}

func TestStatusCountsGrowthAndTellsOfAPace(t *testing.T) {
	replaying := &api.CatchUp{Source: "b", Bytes: 10 * mib, Seconds: 2}
	growing := func(growth float64) []api.Chase {
		return []api.Chase{{Member: "c", Intake: 5 * mib, Growth: growth * mib}}
	}
	for _, row := range []struct {
		sentence string
		progress *api.CatchUp
		leader   api.PaceReport
		want     string
	}{
		{"only the gain shortens the wait", replaying, api.PaceReport{Chases: growing(4)},
			"...: 25%, 5.0 MiB/s, about 31s left while producers add 4.0 MiB/s => ... 30 false"},
		{"without one there is no end", replaying, api.PaceReport{Chases: growing(5)},
			"...: 25%, 5.0 MiB/s, not gaining on producers that add 5.0 MiB/s => ... 31536000 true"},
		{"also for a member that the leader feeds", nil, api.PaceReport{Chases: growing(6)},
			"...: c is catching up: not gaining on producers that add 6.0 MiB/s" + thenWait},
		{"a pace has its reason", nil, api.PaceReport{PacedFor: "c", Pace: 2 * mib},
			"... | the busiest producers are slowed to 2.0 MiB/s in all until c has caught up, since ..."},
	} {
		status := statusOf(scene{up: "a:leads=10,mib=40 b c:behind,mib=10"}, func(in *StatusInput) {
			reportBy("a", func(r *api.Report) { r.PaceReport = row.leader })(in)
			reportBy("c", func(r *api.Report) { r.CatchUp = row.progress })(in)
		})
		told := tellStatus(status)
		if c := status.Members[2].CatchUp; c != nil {
			told += fmt.Sprintf(" %.0f %t", c.SecondsLeft, c.NotGaining)
		}
		expectRow(t, row.sentence, told, row.want)
	}
}
