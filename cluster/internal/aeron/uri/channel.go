// Package uri reads Aeron's channels, such as aeron:udp?endpoint=host:port|term-length=64k.
package uri

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	udpPrefix = "aeron:udp"
	ipcPrefix = "aeron:ipc"
	spyPrefix = "aeron-spy:"

	defaultLinger = 5 * time.Second
)

// Mode is how a sender and its receivers meet.
type Mode int

const (
	Unicast  Mode = iota // the sender dials the endpoint
	Dynamic              // receivers ask at the sender's control address
	Manual               // the sender's application adds each endpoint
	Response             // one receiver asks at the control address, for a session that it was told of
)

// Channel is a UDP channel. Parameters that only tune a stock media driver have no field, and stay in its text.
type Channel struct {
	Endpoint Address
	Control  Address
	Mode     Mode

	// These are nil or zero if the channel leaves them out.
	SessionID      *catalog.SessionID
	GroupTag       *int64
	TermLength     int32
	MTU            int32
	ReceiverWindow int

	// Linger is how long a sender serves NAKs after its end, and EndOfStream whether it marks that end.
	Linger      time.Duration
	EndOfStream bool
	// SpiesSimulateConnection lets a publisher run on with no receiver.
	SpiesSimulateConnection bool
	FlowControl             FlowControl

	text       string
	parameters []parameter
}

type parameter struct{ key, value string }

// Parse reads a channel. It refuses those that cannot reach another machine's archive, and says what to use instead.
func Parse(text string) (Channel, error) {
	parameters, err := split(text)
	if err != nil {
		return Channel{}, err
	}
	c := Channel{text: text, parameters: parameters, Linger: defaultLinger, EndOfStream: true}
	for _, p := range parameters {
		if err := c.take(p); err != nil {
			return Channel{}, invalid(text, "has %q: %v", p.key+"="+p.value, err)
		}
	}
	if _, named := c.Get("control-mode"); !named && !c.Control.IsZero() {
		c.Mode = Dynamic
	}
	if err := c.checkAddresses(); err != nil {
		return Channel{}, err
	}
	return c, nil
}

func invalid(text, format string, args ...any) error {
	return fault.New(fault.Invalid, "the channel %q "+format, append([]any{text}, args...)...)
}

// split returns a channel's parameters. Of a key that is repeated, the last value counts, as in Aeron.
func split(text string) ([]parameter, error) {
	if len(text) > catalog.MaxAeronChannel {
		return nil, fault.New(fault.Invalid, "a channel of %d bytes is too long; Aeron allows %d",
			len(text), catalog.MaxAeronChannel)
	}
	media, query, hasQuery := strings.Cut(text, "?")
	switch {
	case !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl):
		return nil, invalid(text, "has a character that is not printable; remove it")
	case strings.HasPrefix(media, spyPrefix):
		return nil, invalid(text, "is a spy, which needs the publisher's shared memory; publish on "+
			"aeron:udp?control=HOST:PORT|control-mode=dynamic and record that channel")
	case media == ipcPrefix:
		return nil, invalid(text, "is shared memory (IPC), which cannot reach this archive; "+
			"use a UDP channel such as aeron:udp?endpoint=HOST:PORT")
	case media != udpPrefix:
		return nil, invalid(text, "is not an Aeron channel; write it as aeron:udp?endpoint=HOST:PORT")
	case !hasQuery:
		return nil, nil
	}
	var parameters []parameter
	for pair := range strings.SplitSeq(query, "|") {
		key, value, hasValue := strings.Cut(pair, "=")
		if key == "" || !hasValue {
			return nil, invalid(text, "has %q where a parameter belongs; write each as key=value, with | between", pair)
		}
		parameters = set(parameters, key, value)
	}
	return parameters, nil
}

func set(parameters []parameter, key, value string) []parameter {
	for i := range parameters {
		if parameters[i].key == key {
			parameters[i].value = value
			return parameters
		}
	}
	return append(parameters, parameter{key, value})
}

func (c Channel) checkAddresses() error {
	_, hasTags := c.Get("tags")
	noAddress := c.Endpoint.IsZero() && c.Control.IsZero()
	needsControl := c.Mode == Dynamic || c.Mode == Response
	switch {
	case c.Endpoint.isMulticast() || c.Control.isMulticast():
		return invalid(c.text, "is multicast, which this archive does not speak; "+insteadOfMulticast)
	case noAddress && hasTags && c.Mode != Manual:
		return invalid(c.text, "is named only by tags, which mean something only inside one media driver; "+
			"give its endpoint or control address")
	case needsControl && c.Control.IsZero():
		return invalid(c.text, "has a control-mode that needs a control address; add control=HOST:PORT")
	case noAddress && c.Mode != Manual:
		return invalid(c.text, "has no address; add endpoint=HOST:PORT or control=HOST:PORT")
	}
	return nil
}

// String returns the channel as it was written.
func (c Channel) String() string { return c.text }

// ReceiverTag returns the group tag for a receiver's status messages, or nil. Without a gtag it is the one that
// the flow control waits for, since a LOCAL recording names the publisher's own channel.
func (c Channel) ReceiverTag() *int64 { return cmp.Or(c.GroupTag, c.FlowControl.Tag) }

// IsDialled reports whether a sender dials the endpoint. A stock one does so beside a control address too, and sends
// from there, unless a control-mode says otherwise. Only a receiver takes such a channel for a dynamic one.
func (c Channel) IsDialled() bool {
	_, hasMode := c.Get("control-mode")
	return !hasMode && !c.Endpoint.IsZero() && (c.Control.IsZero() || c.Endpoint.Port != 0)
}

// CheckReceivable refuses a channel that asks its receiver to write the time into each message.
func (c Channel) CheckReceivable() error {
	return cmp.Or(c.checkUnstamped("channel-rcv-ts-offset"), c.checkUnstamped("media-rcv-ts-offset"))
}

// CheckSendable refuses a channel that asks that of its sender.
func (c Channel) CheckSendable() error { return c.checkUnstamped("channel-snd-ts-offset") }

func (c Channel) checkUnstamped(key string) error {
	if _, asks := c.Get(key); asks {
		return invalid(c.text, "has %s, but this archive never writes a time into a message; leave that out", key)
	}
	return nil
}

// Get returns a parameter as it was written.
func (c Channel) Get(key string) (string, bool) {
	for _, p := range c.parameters {
		if p.key == key {
			return p.value, true
		}
	}
	return "", false
}

// With returns the channel with one parameter added or replaced.
func (c Channel) With(key, value string) (Channel, error) {
	if strings.ContainsAny(key, "|=") || strings.Contains(value, "|") {
		return Channel{}, invalid(c.text, "cannot take %q, since channels have no escaping", key+"="+value)
	}
	return Parse(join(set(slices.Clone(c.parameters), key, value)))
}

func join(parameters []parameter) string {
	var text strings.Builder
	text.WriteString(udpPrefix)
	separator := "?"
	for _, p := range parameters {
		text.WriteString(separator + p.key + "=" + p.value)
		separator = "|"
	}
	return text.String()
}

// only returns the parameters with the given keys, in the order of the keys.
func (c Channel) only(keys []string) []parameter {
	var kept []parameter
	for _, key := range keys {
		if value, present := c.Get(key); present {
			kept = append(kept, parameter{key, value})
		}
	}
	return kept
}

// Clients compare stripped channels as text, so these are in the order that a stock archive gives them.
var strippedKeys = strings.Fields(`tags endpoint interface control control-mode session-id ttl alias cc fc gtag
	tether group rejoin so-sndbuf so-rcvbuf rcv-wnd media-rcv-ts-offset channel-rcv-ts-offset channel-snd-ts-offset
	response-endpoint response-correlation-id stream-id`)

// Stripped returns the channel without its geometry and whatever else concerns only a publisher.
func (c Channel) Stripped() string {
	kept := c.only(strippedKeys)
	for i, p := range kept {
		if p.key == "so-sndbuf" || p.key == "so-rcvbuf" || p.key == "rcv-wnd" {
			kept[i].value = shortestSize(p.value)
		}
	}
	return join(kept)
}

var subscriptionKeys = []string{"endpoint", "interface", "control", "session-id", "tags"}

// Key returns what tells one recording subscription from another.
func (c Channel) Key(stream catalog.StreamID) string {
	return strconv.Itoa(int(stream)) + ":" + join(c.only(subscriptionKeys))
}
