package rules

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// statusOf is the status of a scene, which has the seats a, b and c unless it says otherwise.
func statusOf(s scene, adjust func(*StatusInput)) model.Status {
	s.seats = cmp.Or(s.seats, "a b c")
	m := s.members()
	in := StatusInput{Cluster: "X", Catalog: m.Catalog, Seats: m.Seats, Reports: m.Reports}
	reportBy("a", func(r *api.Report) { r.Blocked = m.Blocked })(&in)
	if adjust != nil {
		adjust(&in)
	}
	for r := range in.Catalog.Recordings.All() {
		in.Recordings = append(in.Recordings, Describe(r))
	}
	in.Leader, _ = in.Seats.Find(ConfirmedLeader(in.Seats, in.Reports))
	return Status(in)
}

// reportBy changes a member's report, if it has given one.
func reportBy(id catalog.MemberID, change func(*api.Report)) func(*StatusInput) {
	return func(in *StatusInput) {
		if report, up := in.Reports[id]; up {
			change(&report)
			in.Reports[id] = report
		}
	}
}

// tellStatus gives the health, how many members may fail, those that are not live, the problems and the next step.
func tellStatus(status model.Status) string {
	text := fmt.Sprintf("%s, can lose %d", status.Health, status.CanLose)
	for _, member := range status.Members {
		if member.State != model.MemberLive {
			text += fmt.Sprintf(", %s %s", member.Name, member.State)
		}
	}
	return text + prefixed(": ", strings.Join(status.Problems, " | ")) + prefixed(" => ", status.Next)
}

const (
	allWell    = "a:leads=10 b c"
	thenWait   = " => clusterctl status --wait 2m"
	thenAccept = " => clusterctl recover --accept-loss"
)

func TestStatusOfTheMembers(t *testing.T) {
	const healthy, cBehind = "healthy, can lose 1", "degraded, can lose 0, c replaying: c is catching up" + thenWait
	for _, row := range []struct {
		sentence string
		scene    scene
		want     string
	}{
		{"all is well", scene{up: allWell}, healthy},
		{"five can lose two", scene{seats: "a b c d e", up: allWell + " d e"}, "healthy, can lose 2"},
		{"a member that is down is restarted or replaced", scene{up: "a:leads=10 b"},
			"degraded, can lose 0, c down: c is down => restart c, or ... --join a:7400 --replace c"},
		{"unless it is on its way out", scene{seats: "a b c (d)", up: "a:leads=10 b d", change: "+d -c"},
			"degraded, can lose 0, c down: c is down | d is replacing c" + thenWait},
		{"a learner adds no safety", scene{seats: "a b c (d)", up: allWell + " d", change: "+d"},
			"degraded, can lose 1: d is joining" + thenWait},

		{"without a leader, nobody is blamed for not following", scene{up: "b:adrift"},
			"unavailable, can lose 0, a down, c down: there is no leader: 1 of 3 members answer; ..." + thenWait},
		{"a leader has yet to open its epoch", scene{up: "a:leads=4 b c"},
			"unavailable, can lose 0: a is still taking over as leader" + thenWait},
		{"or to start a recording, which nobody can follow yet", scene{up: allWell + ":behind", recordings: "fenced"},
			"unavailable, can lose 0: a is still taking over as leader" + thenWait},
		{"a blocked recording waits for a silent member", scene{up: "a:leads=10 b", recordings: "fenced", blocked: 1},
			"unavailable, can lose 0, c down: recording 1 is blocked: in doubt | c is down" + thenWait},
		{"and for an operator once all have answered", scene{up: allWell, recordings: "fenced", blocked: 1},
			"unavailable, can lose 0: recording 1 is blocked: in doubt" + thenAccept},

		{"c lacks messages", scene{up: allWell + ":behind"}, cBehind},
		{"c follows nobody", scene{up: allWell + ":adrift"}, cBehind},
		{"c is in an old epoch", scene{up: allWell + ":entry=9"}, cBehind},
		{"c may be an entry behind for a moment", scene{up: allWell + ":entry=19"}, healthy},
		{"but not after it was given time", scene{up: allWell + ":entry=19,waited=300"}, cBehind},

		{"c may have lost messages", scene{up: allWell + ":suspect"},
			"degraded, can lose 0, c suspect: c is suspect: ..." + thenWait},
		{"c has damage", scene{up: allWell + ":damage=7,suspect"}, "degraded, can lose 0, c suspect: c has damage " +
			"in recording 1 at position 7, and is repairing it from a peer => clusterctl verify 1"},
		{"a copy that is damaged elsewhere can mend it", scene{up: "a:leads=10,held=7 b:damage=9 c:damage=7"},
			"... at position 7, and is repairing it from a peer => ..."},
		{"a short one cannot", scene{up: "a:leads=10,held=7 b:damage=7 c:damage=7"},
			"... at position 7, and no member that is up has a good copy => ..."},

		{"one disk is full", scene{up: allWell + ":full"}, "degraded, can lose 0: c has only 0 B of disk space left, " +
			"which is below its reserve => clusterctl list, then purge what is not needed"},
		{"with two full, appends are refused", scene{up: "a:leads=10 b:full c:full"},
			"degraded, can lose 0: b has only ... | c has only ... | appends are refused until ..."},
	} {
		expectRow(t, row.sentence, tellStatus(statusOf(row.scene, nil)), row.want)
	}
}

func TestStatusSaysWhatAMemberIsBusyWith(t *testing.T) {
	catchUp := func(progress api.CatchUp) func(*StatusInput) {
		return reportBy("c", func(r *api.Report) { r.CatchUp = &progress })
	}
	waiting := func(what string) func(*StatusInput) {
		return reportBy("a", func(r *api.Report) { r.ChangeWaiting = what })
	}
	starting := func(in *StatusInput) { in.Refusals = map[catalog.MemberID]error{"c": errors.New("starting")} }
	behind, leaving := scene{up: "a:leads=10,mib=40 b c:behind,mib=10"}, scene{up: allWell, change: "-c"}
	for _, row := range []struct {
		sentence string
		scene    scene
		adjust   func(*StatusInput)
		want     string
	}{
		{"a replay has a rate and an end", behind, catchUp(api.CatchUp{Source: "b", Bytes: 10 << 20, Seconds: 2}),
			"...: c is replaying from b: 25%, 5.0 MiB/s, about 7s left" + thenWait},
		{"it may be held up", behind, catchUp(api.CatchUp{Source: "b", Bytes: 1, Error: "timeout"}),
			"... left; held up by: timeout" + thenWait},
		{"or not get going",
			behind, catchUp(api.CatchUp{Error: "timeout"}), "...: c is catching up: timeout" + thenWait},
		{"it shows without a leader too",
			scene{up: "c:behind"}, catchUp(api.CatchUp{}), "... | c is catching up => ..."},
		{"a member that is starting needs no restart", scene{up: "a:leads=10 b"}, starting,
			"degraded, can lose 0, c down: c is down: starting" + thenWait},
		{"a change says what it waits for", leaving, waiting("b to catch up"),
			"...: c is being removed; waiting for b to catch up" + thenWait},
		{"and does not suggest waiting if that is an operator", leaving, waiting(waitForOperator("why").WaitingFor),
			"...; waiting for an operator, since why => clusterctl segments delete-detached ID, ..."},
	} {
		expectRow(t, row.sentence, tellStatus(statusOf(row.scene, row.adjust)), row.want)
	}
}

func TestStatusOfWhatNeedsAnOperator(t *testing.T) {
	const healthy, degraded = "healthy, can lose 1", "degraded, can lose 1: "
	const threeLost = degraded + "recording 1 has lost at least 3 messages from position 80 on, after they were " +
		"acknowledged; c has them in recordings/1/set-aside" + thenAccept
	skew := func(by time.Duration) func(*StatusInput) {
		return reportBy("c", func(r *api.Report) { r.Skew = by })
	}
	loss := catalog.Loss{Span: 2, Position: 80, End: 83, Member: "c"}
	found := reportBy("c", func(r *api.Report) { r.Losses = []api.FoundLoss{{Recording: 1, Loss: loss}} })
	noted := func(acknowledged bool) func(*StatusInput) {
		return func(in *StatusInput) {
			found(in)
			alter(in.Catalog, 1, func(r *catalog.Recording) {
				r.Losses = []catalog.Loss{loss}
				r.Losses[0].Acknowledged = acknowledged
			})
		}
	}
	copying := func(state catalog.ReplicationState, view api.SourceView) func(*StatusInput) {
		return func(in *StatusInput) {
			source := catalog.Source{Addresses: []string{"x:1", "y:1"}}
			alter(in.Catalog, 1, func(r *catalog.Recording) {
				r.Replication = &catalog.Replication{ID: 6, Source: source, State: state, Problem: "why"}
			})
			in.Sources = api.SourceViews{6: view}
		}
	}
	for _, row := range []struct {
		sentence string
		adjust   func(*StatusInput)
		want     string
	}{
		{"a clock may be a second off", skew(time.Second), healthy},
		{"no further ahead",
			skew(2 * time.Second), degraded + "the clock of c is 2s ahead of ... => set the clock of c"},
		{"nor behind", skew(-2 * time.Second), degraded + "the clock of c is 2s behind ..."},
		{"a member has a trouble", reportBy("c", func(r *api.Report) { r.Troubles = []string{"has no mark file"} }),
			degraded + "c has no mark file"},

		{"a loss shows as soon as a member finds it", found, threeLost},
		{"and only once when the catalog has it too", noted(false), threeLost},
		{"until an operator acknowledges it", noted(true), healthy},
		{"which takes format 2", func(in *StatusInput) { found(in); in.Catalog.RaisedTo = 0 },
			"... => upgrade every member and leave max_format unset, then clusterctl recover --accept-loss"},
		{"the catalog has lost entries", func(in *StatusInput) { in.Catalog.LostEntriesOn = members("c") },
			degraded + "the cluster has lost committed changes to its catalog, ...; c has them ..." + thenAccept},

		{"a replication runs", copying(catalog.ReplicationRunning, api.SourceView{}), healthy},
		{"it is held up", copying(catalog.ReplicationRunning, api.SourceView{Problem: "timeout"}),
			degraded + "the replication into recording 1 is held up: timeout => clusterctl status --cluster x:1,y:1"},
		{"it has failed", copying(catalog.ReplicationFailed, api.SourceView{}),
			degraded + "the replication into recording 1 has failed: why => clusterctl replication stop 1, ..."},
		{"it was stopped", copying(catalog.ReplicationStopped, api.SourceView{}), healthy},

		{"retention is paused", func(in *StatusInput) { in.Catalog.RaisedTo = 0 },
			degraded + "the limits of recording 1 are not applied, ... => clusterctl segments delete-detached 1, ..."},
	} {
		status := statusOf(scene{up: allWell, recordings: "running:detached=40,limit=1"}, row.adjust)
		expectRow(t, row.sentence, tellStatus(status), row.want)
	}
}

func TestStatusWarnsOfAMemberThatCouldNotTakeAeronRecordingsOver(t *testing.T) {
	const healthy = "healthy, can lose 1"
	dynamic := catalog.Subscription{Control: "127.0.0.1:9000"}
	for _, row := range []struct {
		sentence, doors string
		subscription    catalog.Subscription
		want            string
	}{
		{"one member lacks a door", "a b", dynamic, healthy + ": c has no Aeron door, ... => restart c with aeron_listen"},
		{"all have one", "a b c", dynamic, healthy},
		{"none has", "", dynamic, healthy},
		{"a plain endpoint needs only its own member", "a", catalog.Subscription{}, healthy},
	} {
		status := statusOf(scene{up: allWell}, func(in *StatusInput) {
			in.Catalog.Subscriptions = []catalog.Subscription{row.subscription}
			for _, id := range members(row.doors) {
				reportBy(id, func(r *api.Report) { r.Aeron = "127.0.0.1:8010" })(in)
			}
		})
		expectRow(t, row.sentence, tellStatus(status), row.want)
	}
}

func TestStatusCountsWhatEachMemberLacks(t *testing.T) {
	for _, row := range []struct{ sentence, report, want string }{
		{"the highest commit position that anybody knows is the end", "c:held=160,commit=155", "end 155, lag 0"},
		{"a member lacks what is committed beyond its copy", "c:held=120", "end 150, lag 30"},
		{"in a stopped recording too", "c:held=60,in=2", "end 150, lag 40"},
		{"and all of the recordings that it has not heard of", "c:entry=1", "end 150, lag 240"},
	} {
		up := "a:leads=10,held=170,commit=150 b " + row.report
		status := statusOf(scene{up: up, recordings: "running:start=10 stopped"}, nil)
		got := fmt.Sprintf("end %d, lag %d", status.Recordings[0].End, *status.Members[2].Lag)
		expectRow(t, row.sentence, got, row.want)
	}
}

func TestStatusListsTheMembersByName(t *testing.T) {
	status := statusOf(scene{seats: "(c) b a", up: "a:leads=10 b:waited=5"}, func(in *StatusInput) {
		in.Took = map[catalog.MemberID]time.Duration{"b": 7500 * time.Microsecond}
		reportBy("b", func(r *api.Report) {
			r.Version = "1.2"
			r.MaxFormat = catalog.Format2
			r.Skew = 8 * time.Millisecond
			r.DiskFree = 30
			r.DiskTotal = 40
			r.HistorySent = 50
		})(in)
	})
	want := []model.Member{
		{Name: "a", ID: "a", Address: "a:7400", Role: model.RoleLeader, State: model.MemberLive, Lag: new(uint64),
			MaxFormat: catalog.Format1},
		{Name: "b", ID: "b", Address: "b:7400", Role: model.RoleFollower, State: model.MemberLive, Lag: new(uint64),
			MaxFormat: catalog.Format2, Version: "1.2", AnswerMillis: 2.5, ClockSkewMillis: 8,
			DiskFree: 30, DiskTotal: 40, CatchUpSent: 50},
		{Name: "c", ID: "c", Address: "c:7400", Role: model.RoleLearner, State: model.MemberDown},
	}
	if !reflect.DeepEqual(status.Members, want) {
		t.Errorf("\n got: %+v\nwant: %+v", status.Members, want)
	}
	head := fmt.Sprintf("%s is led by %s in epoch %d", status.ClusterID, status.Leader, status.Epoch)
	expectRow(t, "the head names the cluster and its leader", head, "X is led by a in epoch 10")
}
