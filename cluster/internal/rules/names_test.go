package rules

import (
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

func TestCheckMemberName(t *testing.T) {
	const refused = "invalid: ... is not a member's name; ..."
	for _, row := range []struct{ sentence, name, want string }{
		{"letters, digits, dots, dashes and underscores pass", "Rack-1.n_2", "ok"},
		{"63 bytes pass", strings.Repeat("n", 63), "ok"},
		{"64 do not", strings.Repeat("n", 64), refused},
		{"nor does an empty name", "", refused},
		{"nor one that begins like a flag", "-n", refused},
		{"nor a path", "a/b", refused},
		{"nor the end of a line", "n1\n", refused},
	} {
		expectRow(t, row.sentence, answerOf("ok", CheckMemberName(row.name)), row.want)
	}
}

func TestCheckChannel(t *testing.T) {
	for _, row := range []struct{ sentence, channel, want string }{
		{"a name may fill the limit", "orders", "ok"},
		{"which is in bytes", "ordérs", "too_large: a channel name of 7 bytes is over the limit of 6; ..."},
		{"a channel needs a name", "", "invalid: the channel name is empty; ..."},
	} {
		expectRow(t, row.sentence, answerOf("ok", CheckChannel(row.channel, 6)), row.want)
	}
}

func TestWhoIsNamedC(t *testing.T) {
	for _, row := range []struct{ sentence, seats, want string }{
		{"a name is an id without its random part", "a.1 c.1", "c.1"},
		{"of two, it means the newer", "c.9 a (c.2)", "c.2"},
		{"a refusal lists the names", "b.1 a.1", `not_found: there is no member "c"; the members are a, b`},
	} {
		seat, err := Named(seatsOf(row.seats), "c")
		expectRow(t, row.sentence, answerOf(seat.ID, err), row.want)
	}
}

func TestUsualStream(t *testing.T) {
	for _, row := range []struct{ sentence, recordings, want string }{
		{"a new channel gets the default", "running:channel=other,stream=0", "1"},
		{"one that is active on stream 0 is not forked", "running:stream=0", "0"},
		{"unless it is active on the default too", "running:stream=0 running", "1"},
		{"a stopped recording has no say", "stopped:stream=0", "1"},
	} {
		expectRow(t, row.sentence, UsualStream(catalogOf(row.recordings), "orders"), row.want)
	}
}

func TestUsualLevel(t *testing.T) {
	for _, row := range []struct{ sentence, recordings, want string }{
		{"a new stream gets level 0", "running:stream=2,level=2", "0"},
		{"the active recording sets the level", "running:level=1 stopped:level=2", "1"},
		{"or else the last one", "stopped:level=1 stopped:level=2", "2"},
	} {
		expectRow(t, row.sentence, UsualLevel(catalogOf(row.recordings), "orders", 1), row.want)
	}
}

func TestASnapshotIsKnownByItsChannel(t *testing.T) {
	c := catalogOf("stopped stopped")
	alter(c, 2, func(r *catalog.Recording) { r.Channel = api.SnapshotChannels + "billing" })
	expectRow(t, "an ordinary channel", IsSnapshot(c.Recordings.Get(1)), "false")
	expectRow(t, "a consumer's channel", IsSnapshot(c.Recordings.Get(2)), "true")
}
