package uri

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

func mustParse(t *testing.T, text string) Channel {
	t.Helper()
	c, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

var goodChannels = map[string]Channel{
	"aeron:udp?endpoint=127.0.0.1:32250|sparse=true|term-length=65536|session-id=-1048408895|mtu=1408": {
		Endpoint: Address{"127.0.0.1", 32250}, TermLength: 65536, MTU: 1408,
		SessionID: new(catalog.SessionID(-1048408895)), Linger: 5 * time.Second, EndOfStream: true,
	},
	"aeron:udp?control=app:9000|control-mode=dynamic|fc=tagged,g:7/1,t:2s|linger=30s|gtag=7|ssc=true": {
		Control: Address{"app", 9000}, Mode: Dynamic, GroupTag: new(int64(7)), SpiesSimulateConnection: true,
		FlowControl: FlowControl{Tagged, new(int64(7)), 1, 2 * time.Second},
		Linger:      30 * time.Second, EndOfStream: true,
	},
	"aeron:udp?endpoint=[::1]:0|eos=false|linger=0|rcv-wnd=2M|so-rcvbuf=4096k|term-length=1g|future=a=b": {
		Endpoint: Address{"::1", 0}, ReceiverWindow: 2 << 20, TermLength: 1 << 30,
	},
	"aeron:udp?control=a:1|control=b:2|fc=min,g:/3,rrwm:2|linger=10us": {
		Control: Address{"b", 2}, Mode: Dynamic, FlowControl: FlowControl{Strategy: Min, GroupSize: 3},
		Linger: 10 * time.Microsecond, EndOfStream: true,
	},
	"aeron:udp?control-mode=manual": {Mode: Manual, Linger: 5 * time.Second, EndOfStream: true},
	"aeron:udp?control-mode=response|control=a:1": {
		Control: Address{"a", 1}, Mode: Response, Linger: 5 * time.Second, EndOfStream: true,
	},
}

func TestParametersGetTheirTypes(t *testing.T) {
	for text, want := range goodChannels {
		got := mustParse(t, text)
		want.text, want.parameters = text, got.parameters
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %#v\nwant %#v", text, got, want)
		}
	}
}

var badChannels = map[string]string{
	"aeron:ipc":                                    "use a UDP channel",
	"aeron:ipc?term-length=64k":                    "use a UDP channel",
	"aeron-spy:aeron:udp?endpoint=a:1":             "control-mode=dynamic",
	"aeron:udp?endpoint=224.0.1.1:40456":           "control-mode=dynamic",
	"aeron:udp?endpoint=[ff02::1]:40456":           "multicast",
	"aeron:udp?tags=1,2":                           "give its endpoint",
	"aeron:udp?endpoint=a:1|session-id=tag:5":      "as a number",
	"aeron:udp?endpoint=a:1|session-id=2147483648": "32 bits",
	"aeron:udp":                  "add endpoint=",
	"":                           "write it as",
	"aeron:tcp?endpoint=a:1":     "write it as",
	"aeron:udp?":                 "key=value",
	"aeron:udp?endpoint=a:1|":    "key=value",
	"aeron:udp?endpoint=a":       "HOST:PORT",
	"aeron:udp?endpoint=a:65536": "HOST:PORT",
	"aeron:udp?endpoint=a:1|control-mode=dynamic":     "add control=",
	"aeron:udp?endpoint=a:1|control-mode=other":       "dynamic, manual or response",
	"aeron:udp?endpoint=a:1|term-length=100k":         "power of two",
	"aeron:udp?endpoint=a:1|term-length=4g":           "below 2g",
	"aeron:udp?endpoint=a:1|mtu=1400":                 "multiple of 32",
	"aeron:udp?endpoint=a:1|linger=9999999999999s":    "duration",
	"aeron:udp?endpoint=a:1|eos=perhaps":              "true or false",
	"aeron:udp?endpoint=a:1|fc=tagged,g:7/x":          "tagged,g:TAG",
	"aeron:udp?endpoint=a:1|alias=\x1b[2J":            "not printable",
	"aeron:udp?alias=" + strings.Repeat("long", 1024): "too long",
}

func TestARefusalNamesTheWayOut(t *testing.T) {
	for text, advice := range badChannels {
		_, err := Parse(text)
		if !errors.Is(err, fault.Invalid) || !strings.Contains(err.Error(), advice) {
			t.Errorf("%q: got %v, want %q", text, err, advice)
		}
	}
}

func TestStrippedIsWhatAStockArchiveGives(t *testing.T) {
	for text, want := range map[string]string{
		"aeron:udp?endpoint=a:32104|alias=shown|term-length=128k":     "aeron:udp?endpoint=a:32104|alias=shown",
		"aeron:udp?gtag=7|rcv-wnd=65536|linger=1s|control=a:1|mtu=8k": "aeron:udp?control=a:1|gtag=7|rcv-wnd=64k",
	} {
		if got := mustParse(t, text).Stripped(); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestKeysTellSubscriptionsApart(t *testing.T) {
	plain := mustParse(t, "aeron:udp?endpoint=a:1")
	if tuned := mustParse(t, "aeron:udp?alias=x|endpoint=a:1|mtu=8k"); tuned.Key(1) != plain.Key(1) {
		t.Errorf("%s differs from %s", tuned.Key(1), plain.Key(1))
	}
	if plain.Key(1) == plain.Key(2) {
		t.Error("two streams have one key")
	}
	for key, value := range map[string]string{
		"endpoint": "a:2", "interface": "b", "control": "c:1", "session-id": "4", "tags": "5",
	} {
		other, err := plain.With(key, value)
		if err != nil || other.Key(1) == plain.Key(1) {
			t.Errorf("with %s: key %s, error %v", key, other.Key(1), err)
		}
	}
	if _, err := plain.With("alias", "x|endpoint=b:1"); err == nil {
		t.Error("a value added a parameter of its own")
	}
}

func FuzzParse(f *testing.F) {
	for text := range goodChannels {
		f.Add(text)
	}
	for text := range badChannels {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse(text)
		if err != nil {
			if !errors.Is(err, fault.Invalid) || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Fatalf("the error is %q", err)
			}
			return
		}
		stripped := mustParse(t, c.Stripped())
		if c.String() != text || stripped.Stripped() != c.Stripped() || stripped.Key(1) != c.Key(1) {
			t.Fatalf("%q was stripped to %q", c, stripped)
		}
	})
}
