package httpapi

import (
	"io"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnIdleFollowSendsSpacesOnlyBetweenLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := httptest.NewRecorder()
		body := &responseBody{writer: answer}
		stop := body.showLife()
		time.Sleep(time.Second)
		for _, step := range []struct {
			write string
			pause time.Duration
		}{
			{`{"data":"busy"}` + "\n", idleSignEvery / 2},
			{`{"data":"then idle"}` + "\n", 3 * idleSignEvery},
			{`{"data":"ha`, 3 * idleSignEvery},
			{`lf"}` + "\n", 0},
		} {
			_, _ = io.WriteString(body, step.write)
			time.Sleep(step.pause)
		}
		stop()
		want := `{"data":"busy"}` + "\n" + `{"data":"then idle"}` + "\n" + `   {"data":"half"}` + "\n"
		if got := answer.Body.String(); got != want || !answer.Flushed {
			t.Errorf("the body is %q, want %q; flushed: %t", got, want, answer.Flushed)
		}
	})
}
