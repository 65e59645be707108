package test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestObserversOfErrorsStayBesideTheErrorHandler(t *testing.T) {
	t.Parallel()
	var calls testkit.Log[string]
	noting := func(who string) hawser.ErrHandler {
		return func(_ *hawser.Conn, _ *hawser.Subscription, err error) { calls.Add(who + " " + err.Error()) }
	}
	nc := must(hawser.Connect(hawsertest.NewServer(t).URL(),
		hawser.ObserveErrors(noting("one")), hawser.ErrorHandler(noting("handler")), hawser.ObserveErrors(noting("two"))))
	defer nc.Close()
	nc.ReportError(nil, errors.New("a"))
	calls.Await(t, 3)
	nc.SetErrorHandler(noting("later"))
	nc.ReportError(nil, errors.New("b"))
	require.Equal(t, []string{"one a", "two a", "handler a", "one b", "two b", "later b"}, calls.Await(t, 6))
	require.ErrorIs(t, hawser.ObserveErrors(nil)(new(hawser.Options)), hawser.ErrInvalidArg)
}
