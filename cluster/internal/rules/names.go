package rules

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

var memberName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// CheckMemberName refuses a name that would not be safe in a path, a log or a certificate.
func CheckMemberName(name string) error {
	if !memberName.MatchString(name) {
		return fault.New(fault.Invalid,
			"%q is not a member's name; use up to 63 letters, digits, dots, dashes and underscores, such as n1", name)
	}
	return nil
}

// CheckChannel refuses a channel's name that is empty, or longer than the setting max_channel_size.
func CheckChannel(channel string, maxSize int64) error {
	switch {
	case channel == "":
		return fault.New(fault.Invalid, "the channel name is empty; give one such as \"orders\"")
	case int64(len(channel)) > maxSize:
		return fault.New(fault.TooLarge,
			"a channel name of %d bytes is over the limit of %d; shorten it or raise max_channel_size",
			len(channel), maxSize)
	}
	return nil
}

// Named returns the member of that name. While a wiped member takes its own seat there are two, and
// the name means the newer.
func Named(seats raftstate.Servers, name string) (raftstate.Server, error) {
	var names []string
	for _, s := range slices.Backward(seats) {
		if s.ID.Name() == name {
			return s, nil
		}
		names = append(names, s.ID.Name())
	}
	slices.Sort(names)
	err := fault.New(fault.NotFound, "there is no member %q; the members are %s", name, strings.Join(names, ", "))
	return raftstate.Server{}, err
}

// UsualStream is the stream of a new recording that names none: the default one, unless that would
// fork a channel that is active on stream 0.
func UsualStream(c *catalog.Catalog, channel string) catalog.StreamID {
	if c.Active(channel, 0) != nil && c.Active(channel, catalog.DefaultStream) == nil {
		return 0
	}
	return catalog.DefaultStream
}

// UsualLevel is the sync level of a new recording that names none: that of the stream's active
// recording, or else of its last one.
func UsualLevel(c *catalog.Catalog, channel string, stream catalog.StreamID) catalog.SyncLevel {
	if r := c.Current(channel, stream); r != nil {
		return r.SyncLevel
	}
	return catalog.SyncNone
}

// IsSnapshot reports whether a recording holds a consumer's snapshot.
func IsSnapshot(r *catalog.Recording) bool { return strings.HasPrefix(r.Channel, api.SnapshotChannels) }
