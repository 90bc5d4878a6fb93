package cli

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"github.com/rs/zerolog"
)

func init() {
	zerolog.TimeFieldFormat = time.RFC3339Nano // a failover is over within a second
}

// logger writes JSON to standard error, or plain lines if that is a terminal.
func (a *app) logger(level zerolog.Level) zerolog.Logger {
	var out io.Writer = jsonLog{a.stderr}
	if isTerminal(a.stderr) {
		out = plainLog(a.stderr)
	}
	return zerolog.New(zerolog.SyncWriter(out)).Level(level).With().Timestamp().Logger()
}

// jsonLog escapes what JSON leaves bare, since a log quotes users' text and is read on a terminal in the end.
type jsonLog struct{ out io.Writer }

func (l jsonLog) Write(line []byte) (int, error) {
	escaped := escapeJSON(bytes.TrimSuffix(line, []byte("\n")))
	if _, err := l.out.Write(append(escaped, '\n')); err != nil {
		return 0, err
	}
	return len(line), nil
}

func plainLog(out io.Writer) io.Writer {
	return zerolog.ConsoleWriter{
		Out: out, NoColor: !takesColor(out), TimeFormat: "15:04:05.000",
		// zerolog quotes a field that is a string, but not the strings inside an object.
		FormatFieldValue: func(value any) string { return escape(fmt.Sprintf("%s", value)) },
		FormatPrepare: func(event map[string]any) error {
			if message, ok := event[zerolog.MessageFieldName].(string); ok {
				event[zerolog.MessageFieldName] = escape(message)
			}
			return nil
		},
	}
}
