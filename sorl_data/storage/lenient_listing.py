"""Lists an S3 prefix that holds a key such as `logs//a.csv`.

obstore fails the whole page that such a key is on, and cannot be asked for a shorter one.
"""

import logging
import os
import re
from functools import cache
from typing import TYPE_CHECKING, Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import Session
from obstore.exceptions import GenericError

from sorl_data.storage.locations import Url

if TYPE_CHECKING:
    from obstore import ObjectMeta

logger = logging.getLogger(__name__)

_UNUSABLE = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")


def list_usable(prefix: Url, after: str | None) -> "list[ObjectMeta]":
    """What obstore would list, without the keys that it cannot read. It fails as obstore does."""
    asked = {"Bucket": prefix.bucket, "Prefix": prefix.key and f"{prefix.key}/"}
    try:
        pages = _s3().get_paginator("list_objects_v2").paginate(**asked, StartAfter=after or "")
        listed = [each for page in pages for each in page.get("Contents", ())]
    except ClientError as error:
        status, about = (
            error.response["ResponseMetadata"]["HTTPStatusCode"],
            error.response["Error"],
        )
        raise GenericError(f"status: {status} (code: {about['Code']})") from None
    except BotoCoreError as error:
        raise GenericError(type(error).__name__) from None
    usable: list[ObjectMeta] = []
    for each in listed:
        if not _UNUSABLE.search(key := each["Key"].removesuffix("/")):
            written, etag = each["LastModified"], each.get("ETag")
            usable.append(
                {
                    "path": key,
                    "size": each["Size"],
                    "last_modified": written,
                    "e_tag": etag,
                    "version": None,
                }
            )
        elif each["Size"]:
            _warn_once(f"s3://{prefix.bucket}/{each['Key']}")
    return usable


def _s3() -> Any:
    """A client with the settings that obstore has. botocore finds the others itself."""
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    endpoint = next(filter(None, map(os.getenv, names)), None)
    proxy = os.getenv("AWS_PROXY_URL")
    config = Config(proxies={"http": proxy, "https": proxy} if proxy else None)
    return Session().create_client(
        "s3", os.getenv("AWS_REGION"), endpoint_url=endpoint, config=config
    )


@cache
def _warn_once(url: str) -> None:
    logger.warning(
        f"{url!r} is passed over, since a key cannot have `//`, a folder `.` or `..`, or a "
        "control character. Rename it."
    )
