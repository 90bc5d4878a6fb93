package uri

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Strategy is whose pace a sender with several receivers keeps.
type Strategy int

const (
	Max    Strategy = iota // the fastest receiver's
	Min                    // the slowest receiver's
	Tagged                 // the slowest of those with the group tag
)

// FlowControl is a channel's fc parameter. What it leaves out is nil or zero.
type FlowControl struct {
	Strategy Strategy
	Tag      *int64
	// GroupSize is how many receivers the sender waits for, and Timeout how long it waits for a silent one.
	GroupSize int
	Timeout   time.Duration
}

// take fills the field that a parameter stands for.
func (c *Channel) take(p parameter) (err error) {
	switch p.key {
	case "endpoint":
		c.Endpoint, err = parseAddress(p.value)
	case "control":
		c.Control, err = parseAddress(p.value)
	case "control-mode":
		c.Mode, err = parseMode(p.value)
	case "session-id":
		c.SessionID, err = parseSessionID(p.value)
	case "gtag":
		c.GroupTag, err = parseTag(p.value)
	case "term-length":
		c.TermLength, err = parseTermLength(p.value)
	case "mtu":
		c.MTU, err = parseMTU(p.value)
	case "rcv-wnd":
		c.ReceiverWindow, err = parseSize(p.value)
	case "linger":
		c.Linger, err = parseDuration(p.value)
	case "eos":
		c.EndOfStream, err = parseBool(p.value)
	case "ssc":
		c.SpiesSimulateConnection, err = parseBool(p.value)
	case "fc":
		c.FlowControl, err = parseFlowControl(p.value)
	}
	return err
}

func parseMode(text string) (Mode, error) {
	switch text {
	case "dynamic":
		return Dynamic, nil
	case "manual":
		return Manual, nil
	case "response":
		return Response, nil
	}
	return Unicast, errors.New("use dynamic, manual or response")
}

func parseSessionID(text string) (*catalog.SessionID, error) {
	if strings.HasPrefix(text, "tag:") {
		return nil, errors.New("a tag means something only inside one media driver; give the session id as a number")
	}
	id, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return nil, errors.New("use a whole number that fits in 32 bits")
	}
	return new(catalog.SessionID(id)), nil
}

func parseTag(text string) (*int64, error) {
	tag, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil, errors.New("a group tag is a whole number that fits in 64 bits")
	}
	return &tag, nil
}

func parseTermLength(text string) (int32, error) {
	size, err := parseSize(text)
	if err != nil {
		return 0, err
	}
	return int32(size), catalog.Geometry{TermLength: int32(size), MTU: catalog.MinMTU}.Check()
}

func parseMTU(text string) (int32, error) {
	size, err := parseSize(text)
	if err != nil {
		return 0, err
	}
	return int32(size), catalog.Geometry{TermLength: catalog.MinTermLength, MTU: int32(size)}.Check()
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true":
		return true, nil
	case "false":
		return false, nil
	}
	return false, errors.New("use true or false")
}

type unit struct {
	suffix string
	worth  int64
}

var (
	sizeUnits     = []unit{{"g", 1 << 30}, {"m", 1 << 20}, {"k", 1 << 10}}
	durationUnits = []unit{{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}}
)

// parseAmount reads a number with at most one of the units, and reports whether it lies between 0 and limit.
func parseAmount(text string, units []unit, limit int64) (int64, bool) {
	digits, worth := strings.ToLower(text), int64(1)
	for _, u := range units {
		if rest, found := strings.CutSuffix(digits, u.suffix); found {
			digits, worth = rest, u.worth
			break
		}
	}
	count, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || count < 0 || count > limit/worth {
		return 0, false
	}
	return count * worth, true
}

func parseSize(text string) (int, error) {
	size, ok := parseAmount(text, sizeUnits, math.MaxInt32)
	if !ok {
		return 0, errors.New("use a size below 2g, such as 1408, 64k or 16m")
	}
	return int(size), nil
}

// shortestSize writes a size in the largest unit that divides it. It leaves alone what is no size.
func shortestSize(text string) string {
	size, ok := parseAmount(text, sizeUnits, math.MaxInt32)
	if !ok {
		return text
	}
	for _, u := range sizeUnits {
		if size >= u.worth && size%u.worth == 0 {
			return strconv.FormatInt(size/u.worth, 10) + u.suffix
		}
	}
	return strconv.FormatInt(size, 10)
}

func parseDuration(text string) (time.Duration, error) {
	nanoseconds, ok := parseAmount(text, durationUnits, math.MaxInt64)
	if !ok {
		return 0, errors.New("use a duration such as 5s, 100ms, 50us or 0")
	}
	return time.Duration(nanoseconds), nil
}

var errFlowControl = errors.New("write flow control as max, min[,g:/N][,t:5s] or tagged,g:TAG[/N][,t:5s]")

func parseFlowControl(text string) (FlowControl, error) {
	var fc FlowControl
	options := strings.Split(text, ",")
	switch options[0] {
	case "max":
		fc.Strategy = Max
	case "min":
		fc.Strategy = Min
	case "tagged":
		fc.Strategy = Tagged
	default:
		return fc, errFlowControl
	}
	// Other options tune the stock driver.
	for _, option := range options[1:] {
		var err error
		switch name, value, _ := strings.Cut(option, ":"); name {
		case "t":
			fc.Timeout, err = parseDuration(value)
		case "g":
			fc.Tag, fc.GroupSize, err = parseGroup(value)
		}
		if err != nil {
			return fc, err
		}
	}
	return fc, nil
}

// parseGroup reads TAG, TAG/N or /N.
func parseGroup(text string) (tag *int64, size int, err error) {
	tagText, sizeText, hasSize := strings.Cut(text, "/")
	if tagText != "" {
		if tag, err = parseTag(tagText); err != nil {
			return nil, 0, err
		}
	}
	if !hasSize {
		return tag, 0, nil
	}
	count, ok := parseAmount(sizeText, nil, math.MaxInt32)
	if !ok {
		return nil, 0, errFlowControl
	}
	return tag, int(count), nil
}
