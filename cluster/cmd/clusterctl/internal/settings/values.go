package settings

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/cluster"
)

// MaxSize is the upper bound of a size that has no other.
const MaxSize = 1 << 60

// value is a flag value over any field. What it prints, it parses back to the same value.
type value[T any] struct {
	kind   string
	target *T
	parse  func(string) (T, error)
	format func(T) string
}

func (v value[T]) Type() string   { return v.kind }
func (v value[T]) String() string { return v.format(*v.target) }

func (v value[T]) Set(written string) error {
	parsed, err := v.parse(written)
	if err == nil {
		*v.target = parsed
	}
	return err
}

func verbatim(s string) string { return s }

func text(kind string, target *string) pflag.Value {
	return value[string]{kind, target, func(s string) (string, error) { return s, nil }, verbatim}
}

func address(target *string) pflag.Value {
	return value[string]{"ADDR", target, parseAddress, verbatim}
}

func parseAddress(written string) (string, error) {
	written = strings.TrimSpace(written)
	_, port, _ := net.SplitHostPort(written)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && written != "" {
		return "", errors.New("write an address as HOST:PORT, such as 10.0.0.1:7101")
	}
	return written, nil
}

func parseWord(written string) (string, error) { return strings.TrimSpace(written), nil }

func parsePeer(written string) (cluster.Peer, error) {
	name, at, _ := strings.Cut(written, "=")
	at, err := parseAddress(at)
	if err != nil || at == "" {
		return cluster.Peer{}, errors.New("write each peer as NAME=HOST:PORT, such as n1=10.0.0.1:7101")
	}
	return cluster.Peer{Name: strings.TrimSpace(name), Address: at}, nil
}

func formatPeer(peer cluster.Peer) string { return peer.Name + "=" + peer.Address }

// listValue is a value with commas between its items, which a file may also give as an array.
type listValue struct{ pflag.Value }

func list[T any](kind string, target *[]T, parse func(string) (T, error), format func(T) string) pflag.Value {
	return listValue{value[[]T]{kind, target,
		func(written string) (items []T, err error) {
			for part := range strings.SplitSeq(written, ",") {
				if strings.TrimSpace(part) == "" {
					continue
				}
				item, err := parse(part)
				if err != nil {
					return nil, err
				}
				items = append(items, item)
			}
			return items, nil
		},
		func(items []T) string {
			parts := make([]string, len(items))
			for i, item := range items {
				parts[i] = format(item)
			}
			return strings.Join(parts, ",")
		},
	}}
}

func oneOf[T comparable](kind string, target *T, choices ...T) pflag.Value {
	name := func(choice T) string { return fmt.Sprint(choice) }
	return value[T]{kind, target, func(written string) (none T, err error) {
		var names []string
		for _, choice := range choices {
			names = append(names, name(choice))
			if strings.EqualFold(strings.TrimSpace(written), name(choice)) {
				return choice, nil
			}
		}
		return none, errors.New("use one of " + strings.Join(names, ", "))
	}, name}
}

func toggle(target *bool) pflag.Value { return oneOf("bool", target, true, false) }

func count(target *int) pflag.Value {
	return value[int]{"N", target, func(written string) (int, error) {
		n, err := strconv.Atoi(strings.TrimSpace(written))
		if err != nil || n < 1 {
			return 0, errors.New("use a whole number of at least 1")
		}
		return n, nil
	}, strconv.Itoa}
}

func timeout(target *time.Duration) pflag.Value {
	return value[time.Duration]{"DURATION", target, func(written string) (time.Duration, error) {
		d, err := ParseDuration(written)
		if err != nil || d < 10*time.Millisecond {
			return 0, errors.New("use a duration of at least 10ms, with its unit, such as 250ms or 5s")
		}
		return d, nil
	}, time.Duration.String}
}

// Size is a flag value for a number of bytes from least to most, written as 4096, 64KiB or 1GB.
func Size(target *int64, least, most int64) pflag.Value {
	return value[int64]{"SIZE", target, func(written string) (int64, error) {
		size, err := humanize.ParseBytes(strings.TrimSpace(written))
		switch {
		case err != nil || strings.Contains(written, ","): // 1,5GB would be read as 15GB
			return 0, errors.New("write a size such as 4096, 64KiB or 1.5GB")
		case size < uint64(least):
			return 0, fmt.Errorf("use a size of at least %s", FormatSize(least))
		case size > uint64(most):
			return 0, fmt.Errorf("use a size of at most %s", FormatSize(most))
		}
		return int64(size), nil
	}, FormatSize}
}

// FormatSize writes a size exactly, with a unit if that loses nothing.
func FormatSize(size int64) string {
	for _, rounded := range []string{humanize.IBytes(uint64(size)), humanize.Bytes(uint64(size))} {
		if parsed, err := humanize.ParseBytes(rounded); err == nil && parsed == uint64(size) && size >= 1000 {
			return strings.NewReplacer(".0 ", "", " ", "").Replace(rounded)
		}
	}
	return strconv.FormatInt(size, 10)
}
