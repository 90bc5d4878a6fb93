package rules

import (
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// aeronName is the name of a channel that has no alias and no address that would do.
const aeronName = "aeron"

// AeronName returns the name under which native users see the recordings of an Aeron channel. A whole channel
// would be too long to read, and need quoting in a shell. So it is the alias, or else aeron:HOST:PORT.
func AeronName(channel string, maxSize int64) string {
	parsed, err := uri.Parse(channel)
	if err != nil {
		return aeronName // another archive may have recorded a channel that this one could not, such as IPC
	}
	alias, _ := parsed.Get("alias")
	passesForID := strings.Trim(alias, "0123456789") == ""
	passesForSnapshot := strings.HasPrefix(alias, api.SnapshotChannels)
	if !passesForID && !passesForSnapshot && CheckChannel(alias, maxSize) == nil {
		return alias
	}
	address := parsed.Control
	if address.IsZero() {
		address = parsed.Endpoint
	}
	if name := aeronName + ":" + address.String(); !address.IsZero() && CheckChannel(name, maxSize) == nil {
		return name
	}
	return aeronName
}

// AeronChannels returns both forms of a channel that is only to be stored. One that cannot be parsed has only one.
func AeronChannels(channel string) catalog.Channels {
	parsed, err := uri.Parse(channel)
	if err != nil {
		return catalog.Channels{Original: channel, Stripped: channel}
	}
	return catalog.Channels{Original: channel, Stripped: parsed.Stripped()}
}

// Fragility says why a recording's channel cannot survive the death of a member. It is empty for one that can.
func Fragility(channel uri.Channel) string {
	const useDynamic = "record aeron:udp?control=HOST:PORT|control-mode=dynamic|gtag=7 instead"
	switch {
	case channel.Mode != uri.Dynamic:
		return "only the member that has the endpoint's address can receive, so recording pauses while that " +
			"member is down; " + useDynamic
	case channel.Endpoint.Port != 0:
		return "its endpoint ties it to one address and port, so no other member can take over; " + useDynamic
	case channel.SpiesSimulateConnection:
		return "with ssc=true the publisher goes on while no member receives; leave that out"
	case channel.GroupTag == nil:
		return "without a group tag the publisher may go on while no member receives, if it has another " +
			"subscriber; record with gtag=7, and publish with fc=tagged,g:7/1"
	}
	return ""
}

// describeAeron leaves End at -1 if only the last message can say.
func describeAeron(r *catalog.Recording) *model.Aeron {
	a := r.Aeron
	if a == nil {
		return nil
	}
	end, _ := r.AeronStop()
	return &model.Aeron{
		Channel:         a.Channel,
		OriginalChannel: a.OriginalChannel,
		Session:         a.Session,
		Source:          a.Source,
		TermLength:      a.Geometry.TermLength,
		MTU:             a.Geometry.MTU,
		InitialTermID:   a.Geometry.InitialTermID,
		SegmentLength:   a.SegmentLength,
		DetachedFrom:    a.DeletedBelow,
		Start:           a.Start,
		End:             end,
		Floor:           a.Floor.Byte,
		FloorPosition:   a.Floor.Position,
		Received:        a.Received,
		Began:           shownTime(a.Began),
		Ended:           shownTime(a.Ended),
		Native:          a.Native,
		Exposed:         a.Exposed,
		Subscription:    a.Subscription,
		Fragile:         a.Fragile,
	}
}
