package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mattn/go-runewidth"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func crowdedStatus() *statusView {
	v := &statusView{moreChannels: true, Status: client.Status{
		ClusterID: "7f3a9c1e", Health: client.Degraded, Leader: "n1", Next: "clusterctl status --wait 2m",
	}}
	for i := range 7 {
		v.Members = append(v.Members, client.Member{Name: fmt.Sprint("n", i+1), Role: "follower", State: "live"})
	}
	v.Members[6].State = client.MemberDown
	for i := range 1000 {
		name := fmt.Sprintf("%s\x1b[2J\n%d", strings.Repeat("注文/", i%20), i)
		v.Problems = append(v.Problems, fmt.Sprintf("problem %d is with %s", i, name))
		v.Recordings = append(v.Recordings, client.Recording{
			ID: client.RecordingID(i + 1), Channel: name, State: client.RecordingActive,
			Replication: &client.Replication{State: client.ReplicationRunning},
		})
		if i < statusChannels {
			v.channels = append(v.channels, client.Channel{Name: name, State: "active", End: 1 << 62, Rate: 1500})
		}
	}
	return v
}

func TestStatusFitsAnyScreen(t *testing.T) {
	led, leaderless := crowdedStatus(), crowdedStatus()
	leaderless.channels = nil
	for _, v := range []*statusView{led, leaderless} {
		for _, rows := range []int{1, 2, 6, 13, 23, 50} {
			for _, columns := range []int{1, 20, 40, 80, 200} {
				text := v.fitting(rows, columns)
				// A terminal wraps a long line by itself.
				taken := 0
				for line := range strings.Lines(text) {
					taken += max(1, (runewidth.StringWidth(line)+columns-1)/columns)
				}
				lacks := func(words string) bool { return !strings.Contains(text, words) }
				tooLarge := taken > rows || strings.Contains(text, "\x1b")
				noHealth := columns >= 20 && lacks("DEGRADED")
				noProblem := columns >= 40 && rows >= 6 && (lacks("problem 0") || lacks("next: ") || lacks("n7"))
				noChannels := columns >= 80 && rows >= 23 && (lacks("CHANNEL") || lacks("(more in") || lacks("! and 9"))
				if tooLarge || noHealth || noProblem || noChannels {
					t.Errorf("on %d rows of %d columns it takes %d rows:\n%s", rows, columns, taken, text)
				}
			}
		}
	}
	if whole := layOut(led.render); strings.Count(whole, "! problem") != len(led.Problems) {
		t.Errorf("in a pipe it leaves out problems:\n%s", whole)
	}
}

func TestLinesBreakBetweenWords(t *testing.T) {
	got := strings.Join(wrap("can lose 1 more\n\n  next: abcdefghij 注文注文注\n", 8), "|")
	if want := "can lose|1 more||  next:|abcdefgh|ij|注文注文|注"; got != want {
		t.Errorf("it gives %q, want %q", got, want)
	}
}

func TestATableShortensNamesAndThenDropsColumns(t *testing.T) {
	var wide table
	wide.add("NAME", "STATE", "SIZE")
	wide.add("注文", "active", "1KiB")
	wide.add("venues/europe/london/equities/orders", "stopped", "2KiB")
	for width, want := range map[int]string{
		99: "venues/europe/london/equities/orders  stopped  2KiB",
		40: "venues/europ…ities/orders  stopped  2KiB",
		24: "venues/…/orders  stopped",
		9:  "venu…ders",
	} {
		lines := wide.lines(width)
		if lines[2] != want {
			t.Errorf("in %d columns it is %q, want %q", width, lines[2], want)
		}
		before, _, hasState := strings.Cut(lines[1], "active")
		if hasState && runewidth.StringWidth(before) != strings.Index(lines[0], "STATE") {
			t.Errorf("in %d columns it does not line up: %q", width, lines)
		}
	}
}
