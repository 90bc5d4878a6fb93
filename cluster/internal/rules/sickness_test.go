package rules

import (
	"fmt"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

const (
	ms    = time.Millisecond
	usual = Patience(500 * ms)
)

// diskAfter samples a disk whose operations take these times, one after another. A negative one is a rest.
func diskAfter(operations ...time.Duration) Disk {
	var history DiskHistory
	var now, began time.Duration
	for _, length := range operations {
		for ; now < began+length.Abs(); now += Beat {
			if length < 0 {
				history.Add(0)
			} else {
				history.Add(now - began)
			}
		}
		began += length.Abs()
	}
	return history.Disk()
}

func repeated(count int, length time.Duration) (operations []time.Duration) {
	for range count {
		operations = append(operations, length)
	}
	return operations
}

func TestPatienceFollowsTheElectionTimeout(t *testing.T) {
	for timeout, want := range map[time.Duration]Patience{10 * ms: usual, 250 * ms: usual, time.Second: 4 * usual} {
		if got := PatienceFor(timeout); got != want {
			t.Errorf("%v gives %v", timeout, time.Duration(got))
		}
	}
}

func TestWhenADiskIsSlow(t *testing.T) {
	for _, row := range []struct {
		sentence string
		disk     Disk
		other    time.Duration
		want     string
	}{
		{"one hiccup is nothing", diskAfter(600*ms, -time.Second), 0, "false"},
		{"a long stall is remembered", diskAfter(3*time.Second, -5*time.Second), 0, "true"},
		{"but not for ever", diskAfter(3*time.Second, -10*time.Second), 0, "false"},
		{"short stalls add up", diskAfter(repeated(30, 330*ms)...), 0, "true"},
		{"unless the other disk is about as slow", diskAfter(repeated(30, 330*ms)...), 60 * ms, "false"},
		{"ordinary syncs do not", diskAfter(repeated(900, 11*ms)...), 0, "false"},
		{"a hung disk is slow beside any other", Disk{Hung: 5 * time.Second}, time.Hour, "true"},
	} {
		expectRow(t, row.sentence, row.disk.Slow(row.other, usual), row.want)
	}
}

func TestAPauseOfTheProcessIsNotHeldAgainstItsDisk(t *testing.T) {
	var history DiskHistory
	history.Add(time.Minute)
	if disk := history.Disk(); disk.Slow(0, usual) || disk.Delay(usual) >= usual.slowDisk() {
		t.Errorf("the disk counts as slow: %+v", disk)
	}
}

func TestComplain(t *testing.T) {
	silent := func(silence time.Duration) Grievance { return Grievance{Served: true, Silence: silence} }
	opening := func(silence time.Duration, failed int) Grievance {
		return Grievance{Silence: silence, FailedLeaders: failed}
	}
	with := func(leaders Disk) Grievance { return Grievance{Served: true, LeaderDisk: leaders.Delay(usual)} }
	stalling, sluggish := diskAfter(500*ms), diskAfter(repeated(30, 330*ms)...)
	stalledLately := diskAfter(500*ms, -5*time.Second)
	fading := Grievance{Served: true}
	for delay := 1500 * ms; delay > 300*ms; delay -= 15 * ms {
		fading.HearOfDisk(delay)
	}
	relapsing := fading
	relapsing.HearOfDisk(time.Second)
	for _, row := range []struct {
		sentence  string
		grievance Grievance
		own       Disk
		trial     time.Duration
		want      Complaint
	}{
		{"a short silence is borne", silent(400 * ms), Disk{}, ms, NoComplaint},
		{"a long one is not", silent(500 * ms), Disk{}, ms, LeaderSilent},
		{"unless this disk is stuck too", silent(3 * time.Second), Disk{}, 2 * time.Second, NoComplaint},
		{"or has lately been", silent(500 * ms), stalledLately, ms, NoComplaint},
		{"or would take as long for a few syncs", silent(700 * ms), Disk{}, 100 * ms, NoComplaint},
		{"slow disks only put the complaint off", silent(6 * time.Second), sluggish, 330 * ms, LeaderSilent},

		{"a new leader gets time to open its epoch", opening(1900*ms, 0), Disk{}, ms, NoComplaint},
		{"but not for ever", opening(2*time.Second, 0), Disk{}, ms, LeaderSilent},
		{"each gets twice as long as the one before", opening(7*time.Second, 2), Disk{}, ms, NoComplaint},
		{"up to about a minute", opening(64*time.Second, 70), Disk{}, ms, LeaderSilent},

		{"a leader's short stall is borne", with(diskAfter(350 * ms)), Disk{}, ms, NoComplaint},
		{"a long one is not", with(stalling), Disk{}, ms, LeaderSlow},
		{"unless this disk has had one too", with(stalling), stalledLately, ms, NoComplaint},
		{"or fails its trial", with(stalling), Disk{}, 150 * ms, NoComplaint},
		{"a leader that is slow all the time gives way", with(sluggish), Disk{}, ms, LeaderSlow},
		{"but not to one that is as slow", with(sluggish), sluggish, ms, NoComplaint},
		{"nor for stalls that are over", fading, Disk{}, ms, NoComplaint},
		{"unless they come back", relapsing, Disk{}, ms, LeaderSlow},
		{"a hung sync in the background counts", with(Disk{Hung: 5 * time.Second}), sluggish, ms, LeaderSlow},
	} {
		if got := Complain(row.grievance, row.own, row.trial, usual); got != row.want {
			t.Errorf("%s: got %q", row.sentence, got)
		}
	}
}

func TestOnlyADiskThatWasSlowAndIsQuickerEarnsTheLeaderGrace(t *testing.T) {
	for _, c := range []struct{ before, trial, want time.Duration }{
		{700 * ms, 0, 300 * ms},
		{700 * ms, 200 * ms, 300 * ms}, // it recovered during the trial
		{700 * ms, 700 * ms, 0},
		{40 * ms, 0, 0},
	} {
		if got := Grace(c.before, c.trial, usual); got != c.want {
			t.Errorf("%v and then %v gives %v", c.before, c.trial, got)
		}
	}
}

func TestHeardByMajority(t *testing.T) {
	for _, row := range []struct {
		voters int
		heard  []time.Duration
		want   string
	}{
		{1, nil, "9"},
		{3, nil, "0"},
		{3, []time.Duration{7, 2}, "7"},
		{5, []time.Duration{7}, "0"},
		{5, []time.Duration{7, 2, 8, 4}, "7"},
	} {
		expectRow(t, fmt.Sprint(row), int(HeardByMajority(row.voters, row.heard, 9)), row.want)
	}
}

func TestStatusNamesTheSickPart(t *testing.T) {
	late := func(r *api.Report) { r.Behind = 3 * time.Second }
	cutOff := func(r *api.Report) { r.Behind, r.Unanswered = 3*time.Second, true }
	slowDisk := func(r *api.Report) { r.SlowDisk = "it stalls" }
	hearsC := func(r *api.Report) { r.OneWay = []catalog.MemberID{"c"} }
	const checkC = " => check the firewall, the MTU and the network of c"
	for _, row := range []struct {
		sentence, up string
		adjust       func(*StatusInput)
		want         string
	}{
		{"a follower is behind in time", allWell, reportBy("c", late),
			"degraded, can lose 0, c slow: c is 3s behind the leader, ..."},
		{"one with no stream is not catching up", allWell + ":adrift", reportBy("c", cutOff),
			"degraded, can lose 0, c slow: c has had no working stream from the leader for 3s" + checkC},
		{"without a leader nobody is late", "c:adrift", reportBy("c", cutOff),
			"unavailable, can lose 0, a down, b down: there is no leader: ..."},
		{"a leader that hears nobody commits nothing", allWell, reportBy("a", late),
			"unavailable, can lose 0: a leads, but no majority has had a working stream to it for 3s => ..."},
		{"followers that are all late point at the leader", allWell,
			func(in *StatusInput) { reportBy("b", late)(in); reportBy("c", late)(in) },
			"degraded, can lose 0, b slow, c slow: the network of a cannot carry ... => clusterctl leader transfer, ..."},
		{"a member that runs is not to be started", "a b", reportBy("b", hearsC),
			"unavailable, can lose 0, c down: there is no leader: 2 of 3 members answer | c is running ..."},
		{"a slow disk", allWell, reportBy("c", slowDisk),
			"degraded, can lose 0, c slow: c has a slow disk: it stalls => check the disk of c"},
		{"a deaf port", "a:leads=10 b", reportBy("b", hearsC),
			"degraded, can lose 0, c down: c is running and calls the others, but nothing gets ..." + checkC},
		{"a path that works one way", allWell, reportBy("b", hearsC),
			"degraded, can lose 1: b cannot reach c, although it gets that member's calls" + checkC},
	} {
		expectRow(t, row.sentence, tellStatus(statusOf(scene{up: row.up}, row.adjust)), row.want)
	}
}

func TestAStatusIsLeftToAMemberThatKnowsMore(t *testing.T) {
	for up, want := range map[string]string{allWell: "", "a:leads=10,entry=99 b:entry=98 c": "a", "b:entry=99 c": "b"} {
		m := scene{seats: "a b c", up: up}.members()
		better, _ := BetterInformed(StatusInput{Catalog: m.Catalog, Seats: m.Seats, Reports: m.Reports})
		expectRow(t, up, better.ID, want)
	}
}

func TestASickMemberIsNoSuccessor(t *testing.T) {
	for name, sicken := range map[string]func(*api.Report){
		"a slow disk": func(r *api.Report) { r.SlowDisk = "it stalls" },
		"lateness":    func(r *api.Report) { r.Behind = time.Second },
	} {
		in := StatusInput{Reports: reportsOf("b c")}
		reportBy("b", sicken)(&in)
		best, _ := Successor(in.Reports)
		expectRow(t, name, best, "c")
	}
}
