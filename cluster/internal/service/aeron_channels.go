package service

import (
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// lastResortName is the name of a channel that has no alias and no address that would do.
const lastResortName = "aeron"

// nameOfAeronChannel returns the name under which native users see the recordings of an Aeron channel. A whole
// channel would be too long to read, and need quoting in a shell. So it is the alias, or else aeron:HOST:PORT.
func nameOfAeronChannel(channel string, maxSize int64) string {
	parsed, err := uri.Parse(channel)
	if err != nil {
		return lastResortName // another archive may have recorded a channel that this one could not, such as IPC
	}
	alias, _ := parsed.Get("alias")
	passesForID := strings.Trim(alias, "0123456789") == ""
	passesForSnapshot := strings.HasPrefix(alias, api.SnapshotChannels)
	if !passesForID && !passesForSnapshot && rules.CheckChannel(alias, maxSize) == nil {
		return alias
	}
	address := parsed.Control
	if address.IsZero() {
		address = parsed.Endpoint
	}
	name := "aeron:" + address.String()
	if !address.IsZero() && rules.CheckChannel(name, maxSize) == nil {
		return name
	}
	return lastResortName
}

// bothFormsOf returns both forms of a channel that is only to be stored. One that cannot be parsed has only one.
func bothFormsOf(channel string) catalog.Channels {
	parsed, err := uri.Parse(channel)
	if err != nil {
		return catalog.Channels{Original: channel, Stripped: channel}
	}
	return catalog.Channels{Original: channel, Stripped: parsed.Stripped()}
}

// fragilityOf says why a recording's channel cannot survive the death of a member. It is empty for one that can.
func fragilityOf(channel uri.Channel) string {
	switch {
	case channel.Mode != uri.Dynamic:
		return "only the member that has the endpoint's address can receive, so recording pauses while that " +
			"member is down; record aeron:udp?control=HOST:PORT|control-mode=dynamic|gtag=7 instead"
	case channel.SpiesSimulateConnection:
		return "with ssc=true the publisher goes on while no member receives; leave that out"
	case channel.ReceiverTag() == nil:
		return "without a group tag the publisher may go on while no member receives, if it has another " +
			"subscriber; record with gtag=7, and publish with fc=tagged,g:7/1"
	}
	return ""
}
