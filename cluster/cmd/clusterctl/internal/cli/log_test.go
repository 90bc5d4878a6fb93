package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/rs/zerolog"
)

func TestALogKeepsUsersTextAsText(t *testing.T) {
	const channel = "aeron:udp?alias=\x1b[2J\u009b2J\u202e\x7f\né"
	var asJSON, plain strings.Builder
	for _, log := range []zerolog.Logger{(&app{stderr: &asJSON}).logger(zerolog.InfoLevel), zerolog.New(plainLog(&plain))} {
		log.Info().Str("channel", channel).Interface("aeron", map[string]string{"original": channel}).Msg(channel)
	}
	for _, written := range []string{asJSON.String(), plain.String()} {
		line := strings.TrimSuffix(written, "\n")
		if line == written || escape(line) != line || !strings.Contains(line, "é") {
			t.Errorf("the log has %q", written)
		}
	}
	var decoded struct{ Channel string }
	if err := json.Unmarshal([]byte(asJSON.String()), &decoded); err != nil || decoded.Channel != channel {
		t.Errorf("a program reads %q, with %v", decoded.Channel, err)
	}
}
