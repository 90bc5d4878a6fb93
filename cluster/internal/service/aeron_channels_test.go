package service

import (
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
)

func TestAeronName(t *testing.T) {
	const unicast = "aeron:udp?endpoint=host:1"
	for channel, want := range map[string]string{
		unicast:                                                "aeron:host:1",
		unicast + "|control=c:2":                               "aeron:c:2",
		unicast + "|alias=orders":                              "orders",
		unicast + "|alias=17":                                  "aeron:host:1",
		unicast + "|alias=tapedeck.snapshot/1/x":               "aeron:host:1",
		unicast + "|alias=" + strings.Repeat("x", 41):          "aeron:host:1",
		"aeron:udp?endpoint=" + strings.Repeat("x", 41) + ":1": "aeron",
		"aeron:ipc":                                            "aeron",
	} {
		if got := nameOfAeronChannel(channel, 40); got != want {
			t.Errorf("%s is named %q, want %q", channel, got, want)
		}
	}
}

func TestFragility(t *testing.T) {
	const dynamic = "aeron:udp?control=app:1|control-mode=dynamic"
	for text, want := range map[string]string{
		"aeron:udp?endpoint=n1:1":         "pauses",
		dynamic + "|gtag=7|endpoint=n1:1": "",
		dynamic + "|fc=tagged,g:7/1":      "",
		dynamic + "|gtag=7|ssc=true":      "ssc",
		dynamic:                           "group tag",
		dynamic + "|gtag=7":               "",
	} {
		channel, err := uri.Parse(text)
		if got := fragilityOf(channel); err != nil || !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s gave %q, %v", text, got, err)
		}
	}
}
