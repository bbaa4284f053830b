// A browser sends no key when it goes to a page. It gets this script, which asks again with it.
"use strict";
{
  const { key } = document.currentScript.dataset;
  if (key) localStorage.setItem("key", key);
  const address = new URL(location.href);
  if (address.searchParams.has("token")) {
    address.searchParams.delete("token");
    history.replaceState(null, "", address);
  }
  // Written while this document still loads, the page keeps its scroll position and its focus.
  const request = new XMLHttpRequest();
  request.open("GET", address, false);
  request.setRequestHeader("neotaxa-key", localStorage.getItem("key") ?? "none");
  request.send();
  document.write(request.responseText);
}
