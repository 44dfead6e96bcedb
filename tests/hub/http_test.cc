// Transfers are tested against a server, in tests/oracles/test_hub.py.
#include "hub/http.h"

#include <gtest/gtest.h>

namespace tare {
namespace {

TEST(Http, AnOriginIsSchemeHostAndPort) {
  EXPECT_EQ(url_origin("HTTPS://Hub.Example/a?b"), "https://hub.example:443");
  EXPECT_EQ(url_origin("http://hub.example@other.example:81"), "http://other.example:81");
  for (const char* url : {"", "hub.example", "ftp://hub.example", "file:///a"}) EXPECT_EQ(url_origin(url), "") << url;
}

TEST(Http, EscapesAllButWhatIsKept) {
  EXPECT_EQ(url_escape("refs/pr/1"), "refs%2Fpr%2F1");
  EXPECT_EQ(url_escape_path("a-b/é #?%.c"), "a-b/%C3%A9%20%23%3F%25.c");
}

TEST(Http, FindsTheNextPageAmongLinks) {
  const std::string url = "https://hub.example/a/b?page=2";
  EXPECT_EQ(next_page(url, R"(</first>; rel="prev", <https://hub.example/c?x=1,2>; rel="next")"),
            "https://hub.example/c?x=1,2");
  EXPECT_EQ(next_page(url, "<?page=3>;REL=next"), "https://hub.example/a/b?page=3");
  EXPECT_EQ(next_page(url, R"(</first>; rel="prev")"), "");
  EXPECT_EQ(next_page(url, ""), "");
}

}  // namespace
}  // namespace tare
